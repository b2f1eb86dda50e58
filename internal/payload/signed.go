// Package payload defines what is stored in Temporal's histories: the inputs and results of workflows
// and activities, and their names. Clients never see these types, but old
// histories do: add fields, and never rename a JSON field or change its meaning.
package payload

import (
	"strconv"

	"github.com/countersign/countersign/internal/auth/signature"
	"github.com/countersign/countersign/signals"
)

// Submission is a block's input, as the door rebuilt it.
type Submission struct {
	signals.Submission
	// Refused is set if the code must not enter history as it was sent. Code is then masked or cut.
	Refused   signals.Cause        `json:"refused,omitempty"`
	Signature *signature.Signature `json:"stamp,omitempty"`
}

// Statement is what the submission's stamp covers.
func (s Submission) Statement(namespace, block string) signature.Statement {
	statement := signature.Statement{
		"submit", namespace, block, s.Language, s.Code, s.Session, s.Profile, strconv.FormatFloat(s.TimeoutSeconds, 'f', -1, 64),
		s.Origin, s.After, strconv.FormatBool(s.CloseSession), string(s.Refused),
	}
	if s.BatchSize != 0 { // so that the first release's signatures still verify
		statement = append(statement, strconv.Itoa(s.Position), strconv.Itoa(s.BatchSize))
	}
	return statement
}

// Decision is a signal's payload, as the door rebuilt it. An approval's Digest is whole.
type Decision struct {
	signals.Decision
	Signature *signature.Signature `json:"stamp,omitempty"`
	// Groups are some of those of a person who signed in through the identity provider: all that the profile names, and at least one.
	Groups []string `json:"groups,omitempty"`
}

// Subject is the one run of one block that a decision is about.
type Subject struct {
	Namespace string `json:"namespace"`
	Block     string `json:"block"`
	Run       string `json:"run"`
	Submitter string `json:"submitter"`
}

// Statement is what the decision's stamp covers. The signal is signals.Approve or signals.Deny.
func (d Decision) Statement(signal string, s Subject) signature.Statement {
	return append(signature.Statement{signal, s.Namespace, s.Block, s.Run, s.Submitter, d.Digest, d.Reason}, d.Groups...)
}

// By is the payload of an operator's signal, as the door rebuilt it.
type By struct {
	Name string `json:"by"`
}
