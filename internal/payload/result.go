package payload

import (
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/internal/guest/outcome"
	"github.com/countersign/countersign/signals"
)

// Result is how a block ended.
type Result struct {
	Status signals.Status `json:"status"`
	Ran    signals.Ran    `json:"ran"`
	Cause  signals.Cause  `json:"cause,omitempty"`
	Reason string         `json:"reason,omitempty"`
	// Outcome is nil unless the block ran and its result was had.
	Outcome *outcome.Outcome `json:"outcome,omitempty"`
}

// Unrun is the result of a block that did not run.
func Unrun(status signals.Status, cause signals.Cause, format string, args ...any) *Result {
	return &Result{Status: status, Ran: signals.RanNo, Cause: cause, Reason: fmt.Sprintf(format, args...)}
}

// Lost is the result of a block that may have run.
func Lost(cause signals.Cause, why string) *Result {
	return &Result{Status: signals.Unknown, Ran: signals.RanMaybe, Cause: cause,
		Reason: why + ", so the block may or may not have run: check for its effects before submitting it again"}
}

// Cancelled is the result of a block cancelled before it started.
func Cancelled() *Result {
	return Unrun(signals.Cancelled, signals.CauseCancelled, "the block was cancelled before it started")
}

// HoldsSecret is the result of a block whose code holds one of Countersign's credentials.
func HoldsSecret() *Result {
	return Unrun(signals.Invalid, signals.CauseSecret, "the code holds a token or credential of Countersign's: take it out, and have the operator rotate it")
}

// NoProfile is the result of a block whose profile is none of the known ones.
func NoProfile(name string, known []string) *Result {
	return Unrun(signals.Invalid, signals.CauseBadProfile, "there is no profile called %s: use %s", name, strings.Join(known, ", "))
}

// NotOwner is the result of a block submitted to another's session.
func NotOwner(session string) *Result {
	return Unrun(signals.Invalid, signals.CauseBadSession, "the session %s belongs to another submitter: choose another name", session)
}

// SessionClosed is the result of a block whose session has closed.
func SessionClosed(session, reason string) *Result {
	return Unrun(signals.Skipped, signals.CauseSessionClosed, "the session %s is closed (%s) and its state is gone: open it again, or use a new name", session, reason)
}

// HaltFor returns the halt that a block's result calls for, or nil.
func HaltFor(block, submitter, profile string, r Result) *signals.Halt {
	switch r.Cause {
	case signals.CauseEscapeAttempt:
		return &signals.Halt{Scope: signals.HaltSubmitter, Name: submitter, Block: block, Reason: "it tried to " + r.Outcome.Attempt}
	case signals.CauseBackendUnavailable:
		return &signals.Halt{Scope: signals.HaltProfile, Name: profile, Block: block, Reason: "its backend was unavailable"}
	}
	return nil
}

// State is a block with its output still as bytes, which always fits one payload.
type State struct {
	// Block has no Code, Stdout, Stderr or Output.
	Block  signals.Block  `json:"block"`
	Code   []byte         `json:"code"`
	Output outcome.Output `json:"output"`
}

// Whole returns the block with its code and output as text.
func (s State) Whole() signals.Block {
	b := s.Block
	b.Code = string(s.Code)
	b.Stdout, b.Stderr, b.Output = s.Output.Text()
	return b
}

// Abridged is Whole, cut to fit a payload.
func (s State) Abridged() signals.Block { return Abridge(s.Whole()) }

// Abridge cuts a block short if its JSON would come near Temporal's payload limit.
func Abridge(b signals.Block) signals.Block {
	const limit, kept = 500 << 10, 8 << 10
	if data, _ := json.Marshal(b); len(data) > limit {
		b.Abridged = true
		for _, text := range []*string{&b.Code, &b.Stdout, &b.Stderr, &b.Output} {
			*text = display.Cut(*text, kept)
		}
	}
	return b
}

// Summary is a block's memo: what a listing shows beyond the search attributes.
type Summary struct {
	Language string `json:"language"`
	Preview  string `json:"preview"`
	// Content is a hash of the submission, by which a repeated one is recognised.
	Content string `json:"content"`
}

// Terminated completes a block whose workflow closed at the given time. One that had not finished was ended behind the door.
func Terminated(b signals.Block, at time.Time) signals.Block {
	if !b.Status.Finished() {
		lost := Lost(signals.CauseTerminated, "its workflow was terminated")
		b.Status, b.Ran, b.Cause, b.Reason, b.FinishedAt = lost.Status, lost.Ran, lost.Cause, lost.Reason, &at
	}
	return b
}
