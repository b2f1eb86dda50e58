// Package wire holds what the door, the workflows and the activities pass to
// each other. Clients never see it, but histories store it: add fields, and
// never rename one or change its meaning.
package wire

import (
	"strconv"

	"github.com/countersign/countersign/internal/stamp"
	"github.com/countersign/countersign/signals"
)

// Submission is a block's input, as the door rebuilt it.
type Submission struct {
	signals.Submission
	// Refused is set if the code must not enter history as it was sent. Code is then masked or cut.
	Refused signals.Cause `json:"refused,omitempty"`
	Stamp   *stamp.Stamp  `json:"stamp,omitempty"`
}

// Statement is what the submission's stamp covers.
func (s Submission) Statement(namespace, block string) stamp.Statement {
	return stamp.Statement{
		"submit", namespace, block, s.Language, s.Code, s.Session, s.Profile, strconv.FormatFloat(s.TimeoutSeconds, 'f', -1, 64),
		s.Origin, s.After, strconv.FormatBool(s.CloseSession), string(s.Refused),
	}
}

// Decision is a signal's payload, as the door rebuilt it. An approval's Digest is whole.
type Decision struct {
	signals.Decision
	Stamp *stamp.Stamp `json:"stamp,omitempty"`
}

// Subject is the one run of one block that a decision is about.
type Subject struct {
	Namespace string `json:"namespace"`
	Block     string `json:"block"`
	Run       string `json:"run"`
	Submitter string `json:"submitter"`
}

// Statement is what the decision's stamp covers. The signal is signals.Approve or signals.Deny.
func (d Decision) Statement(signal string, s Subject) stamp.Statement {
	return stamp.Statement{signal, s.Namespace, s.Block, s.Run, s.Submitter, d.Digest, d.Reason}
}

// By is the payload of an operator's signal, as the door rebuilt it.
type By struct {
	Name string `json:"by"`
}
