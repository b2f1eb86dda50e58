package payload

import (
	"fmt"
	"strings"

	"github.com/countersign/countersign/internal/outcome"
	"github.com/countersign/countersign/signals"
)

// Result is how a block ended or, in a host's answer with the status approved or running, how it stands.
type Result struct {
	Status signals.Status `json:"status"`
	Ran    signals.Ran    `json:"ran"`
	Cause  signals.Cause  `json:"cause,omitempty"`
	Reason string         `json:"reason,omitempty"`
	// Outcome is nil unless the block ran and its result was had.
	Outcome      *outcome.Outcome     `json:"outcome,omitempty"`
	Checkpoints  *signals.Checkpoints `json:"checkpoints,omitempty"`
	StartupFiles []signals.File       `json:"startup_files,omitempty"`
	// Traffic is known even if the outcome was lost.
	Traffic outcome.Traffic `json:"traffic,omitzero"`
	// Uses is set if the host knows the files that the block uses as they were when it started.
	Uses   *[]signals.Use `json:"uses,omitempty"`
	Notice string         `json:"notice,omitempty"`
	// Stale, with the status approved, means that files were uploaded since the block was shown.
	Stale bool `json:"stale,omitempty"`
	// Queued, with that status, means that the host will send [TurnSignal] whenever the reason changes.
	Queued bool `json:"queued,omitempty"`
}

// Unrun is the result of a block that did not run.
func Unrun(status signals.Status, cause signals.Cause, format string, args ...any) *Result {
	return &Result{Status: status, Ran: signals.RanNo, Cause: cause, Reason: fmt.Sprintf(format, args...)}
}

// Waiting is a host's answer about a block that has not started, and keeps its approval. The reason says what it waits for.
func Waiting(reason string) Result {
	return Result{Status: signals.Approved, Ran: signals.RanNo, Reason: reason}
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
	return Unrun(signals.Invalid, signals.CauseSecret, "the code holds a token or credential of Countersign's, or one from a profile's env: take it out, and have the operator rotate it")
}

// NoProfile is the result of a block whose profile is none of the known ones.
func NoProfile(name string, known []string) *Result {
	return Unrun(signals.Invalid, signals.CauseBadProfile, "there is no profile called %s: use %s", name, strings.Join(known, ", "))
}

// NotAdmitted is the result of a block whose profile is for other agents.
func NotAdmitted(profile, submitter string) *Result {
	return Unrun(signals.Invalid, signals.CauseBadProfile, "%s is not one of the submitters of the profile %s: use another profile, or ask the operator", submitter, profile)
}

// NotOwner is the result of a block submitted to another's session.
func NotOwner(session string) *Result {
	return Unrun(signals.Invalid, signals.CauseBadSession, "the session %s belongs to another submitter: choose another name", session)
}

// SessionClosed is the result of a block whose session has closed.
func SessionClosed(session, reason string) *Result {
	return Unrun(signals.Skipped, signals.CauseSessionClosed, "the session %s is closed (%s) and %s: open it again, or use a new name", session, reason, FilesAfterClose(reason))
}

// FilesAfterClose says what became of the files of a session that closed for that reason.
func FilesAfterClose(reason string) string {
	if ClosedOnPurpose(reason) {
		return "only an operator can bring back any files that are still kept, with `countersign session recover`"
	}
	return "only an operator can get its saved files, with `countersign orphans`"
}

// HaltFor returns the halt that a block's result calls for, or nil. hosts has the block's host, if that is one of a cluster.
func HaltFor(block, submitter, profile string, hosts []string, r Result) *signals.Halt {
	switch r.Cause {
	case signals.CauseEscapeAttempt:
		return &signals.Halt{Scope: signals.HaltSubmitter, Name: submitter, Block: block, Reason: "it tried to " + r.Outcome.Attempt}
	case signals.CauseBackendUnavailable:
		return &signals.Halt{Scope: signals.HaltProfile, Name: profile, Block: block, Reason: "its backend was unavailable", Hosts: hosts}
	}
	return nil
}

// Halted is the result of a block that a halt ends unrun.
func Halted(halt signals.Halt) *Result {
	why := halt.Reason
	if halt.Block != "" {
		why += " (block " + halt.Block + ")"
	}
	if halt.Scope == signals.HaltSubmitter { // an agent is not told how to lift its own halt
		return Unrun(signals.Skipped, signals.CauseSubmitterHalted, "the submitter %s is halted because %s: nothing runs until an operator resumes it", halt.Name, why)
	}
	return Unrun(signals.Skipped, signals.CauseProfileHalted, "the %[1]s %[2]s is halted because %[3]s: an operator must run `countersign resume --%[1]s %[2]s`", halt.Scope, halt.Name, why)
}

// Terminated is the result of a block whose workflow was terminated before it started.
func Terminated() *Result {
	return Unrun(signals.Cancelled, signals.CauseTerminated, "its workflow was terminated before it started")
}
