// Package audit keeps a signed, hash-chained receipt for every finished block,
// with its history, and checks both. Nothing here can run a block.
package audit

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/countersign/countersign/internal/auth/signature"
	"github.com/countersign/countersign/internal/datadir"
	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/internal/temporal"
	"github.com/countersign/countersign/signals"
)

// An entry of the chain is a block's receipt, or an event.
const (
	format      = 1
	eventFormat = 2
)

// Receipt is the lasting record of one run of one block's workflow.
//
// Its hash is taken over this type's JSON. A new field must be omitted when
// unset, and none may move, or older receipts would no longer verify.
type Receipt struct {
	Format int   `json:"format"`
	Seq    int64 `json:"seq"`
	// Previous is the hash of the receipt before. It is empty in the first.
	Previous string `json:"previous"`
	Facts
	// Events has a hash of each event in the history, so that a change can be located.
	Events    []string             `json:"events"`
	Signature *signature.Signature `json:"stamp,omitempty"`
	// CouldApprove names those who were able to approve the block while it waited, by the chain's events.
	CouldApprove []string `json:"could_approve,omitempty"`
	// Event is set, in place of all that concerns a block, if the entry is an event's.
	Event *Event `json:"event,omitempty"`
}

// MarshalJSON leaves the fields of a block out of an event.
func (r Receipt) MarshalJSON() ([]byte, error) {
	type plain Receipt
	if r.Event == nil {
		return json.Marshal(plain(r))
	}
	return json.Marshal(struct {
		Format    int                  `json:"format"`
		Seq       int64                `json:"seq"`
		Previous  string               `json:"previous"`
		Event     *Event               `json:"event"`
		Signature *signature.Signature `json:"stamp,omitempty"`
	}{r.Format, r.Seq, r.Previous, r.Event, r.Signature})
}

// label names an entry for a message.
func (r Receipt) label() string {
	if r.Event != nil {
		return fmt.Sprintf("event %d (%.40s)", r.Seq, r.Event.Kind)
	}
	return fmt.Sprintf("receipt %d (block %.64s)", r.Seq, r.ID)
}

// Facts is what a history says happened. Hashes are SHA-256, in hexadecimal.
type Facts struct {
	ID           string               `json:"id"`
	Namespace    string               `json:"namespace"`
	Run          string               `json:"run"`
	Session      string               `json:"session"`
	Profile      string               `json:"profile"`
	Language     string               `json:"language"`
	CodeSHA256   string               `json:"code_sha256"`
	Digest       string               `json:"digest"`
	Sandbox      *signals.Sandbox     `json:"sandbox"`
	SubmittedBy  string               `json:"submitted_by"`
	Submission   *signature.Signature `json:"submission"`
	DecidedBy    string               `json:"decided_by"`
	Approval     *payload.Decision    `json:"approval"`
	Denial       *payload.Decision    `json:"denial"`
	Status       signals.Status       `json:"status"`
	Ran          signals.Ran          `json:"ran"`
	Cause        signals.Cause        `json:"cause"`
	ExitCode     *int                 `json:"exit_code"`
	StdoutSHA256 string               `json:"stdout_sha256"`
	StderrSHA256 string               `json:"stderr_sha256"`
	Uploads      []signals.File       `json:"uploads,omitempty"`
	Files        []signals.File       `json:"files,omitempty"`
	FilesDropped int                  `json:"files_dropped,omitempty"`
	SubmittedAt  time.Time            `json:"submitted_at"`
	FinishedAt   time.Time            `json:"finished_at"`
	// RecoveredSHA256 covers the export's recovered result, if it has one.
	RecoveredSHA256 string               `json:"recovered_sha256,omitempty"`
	Uses            []signals.Use        `json:"uses,omitempty"`
	Folders         []signals.Folder     `json:"folders,omitempty"`
	Displays        []signals.File       `json:"displays,omitempty"`
	StartupFiles    []signals.File       `json:"startup_files,omitempty"`
	Checkpoints     *signals.Checkpoints `json:"checkpoints,omitempty"`
	// Approvers is the profile's rule, if it has one, and Approvals are then all that counted.
	Approvers      *signals.Approvers  `json:"approvers,omitempty"`
	Approvals      []payload.Decision  `json:"approvals,omitempty"`
	Deleted        []signals.File      `json:"deleted,omitempty"`
	DeletedDropped int                 `json:"deleted_dropped,omitempty"`
	Unforeseen     []string            `json:"unforeseen,omitempty"`
	Requests       []signals.Request   `json:"requests,omitempty"`
	Statements     []signals.Statement `json:"statements,omitempty"`
	CallsDropped   int                 `json:"calls_dropped,omitempty"`
	Usage          *signals.Usage      `json:"usage,omitempty"`
}

// Acts lists the decisions that stood.
func (f Facts) Acts() []signals.Act {
	if f.Approvers == nil && f.Approval != nil {
		return payload.Acts([]payload.Decision{*f.Approval}, f.Denial)
	}
	return payload.Acts(f.Approvals, f.Denial)
}

func hashOf(data []byte) string { return fmt.Sprintf("%x", sha256.Sum256(data)) }

// Hash covers everything but the stamp.
func (r Receipt) Hash() string {
	r.Signature = nil
	return hashOf(temporal.Payload(r).GetData())
}

// Head names the chain up to and including this receipt.
func (r Receipt) Head() string { return fmt.Sprintf("%d:%s", r.Seq, r.Hash()) }

func (r Receipt) statement() signature.Statement { return signature.Statement{"receipt", r.Hash()} }

// Verify checks the receipt's own signature.
func (r Receipt) Verify(keys signature.Keys) error {
	if err := keys.Verify(r.Signature, r.statement()); err != nil {
		return fmt.Errorf("%s was changed or forged: %w", r.label(), err)
	}
	return nil
}

// ParseReceipt reads a receipt from outside. It refuses any part that the signature would not cover.
func ParseReceipt(data []byte) (Receipt, error) {
	r, err := decodeReceipt(data)
	if err != nil {
		return r, err
	} else if !bytes.Equal(canonical(data), canonical(temporal.Payload(r).GetData())) {
		return r, fmt.Errorf("receipt %d has a field that was added, removed or renamed", r.Seq)
	}
	return r, checkKeys(data)
}

func decodeReceipt(data []byte) (r Receipt, err error) {
	err = json.Unmarshal(data, &r)
	if newer := datadir.CheckFormat("the receipt", r.Format, eventFormat); newer != nil {
		return r, newer
	} else if err != nil || r.Format == 0 {
		return r, errors.New("it is not a receipt: give an export, or the lines of `countersign audit log --all --json`")
	}
	return r, nil
}

// Chain checks receipts in order, from the first.
type Chain struct {
	Keys signature.Keys
	// Expect is a head saved earlier, which the chain must pass through. Empty expects none.
	Expect string
	// Events counts the entries that were not receipts.
	Events int64

	last    Receipt
	reached bool
}

// Add checks that r comes next.
func (c *Chain) Add(r Receipt) error {
	previous := ""
	if c.last.Seq > 0 {
		previous = c.last.Hash()
	}
	switch err := r.Verify(c.Keys); {
	case err != nil:
		return err
	case r.Seq != c.last.Seq+1:
		return fmt.Errorf("%s stands where receipt %d should: receipts were removed or reordered", r.label(), c.last.Seq+1)
	case r.Previous != previous:
		return fmt.Errorf("%s does not follow receipt %d: one of them is from another chain", r.label(), c.last.Seq)
	}
	if c.last, c.reached = r, c.reached || r.Head() == c.Expect; r.Event != nil {
		c.Events++
	}
	return nil
}

// End returns the last receipt, once the chain is known to hold the expected head.
func (c *Chain) End() (Receipt, error) {
	if c.Expect != "" && !c.reached {
		return c.last, fmt.Errorf("the chain ends at receipt %d and does not pass through the head %.30s…: receipts up to that one were removed or rewritten", c.last.Seq, c.Expect)
	}
	return c.last, nil
}
