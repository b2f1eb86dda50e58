package payload

import (
	"cmp"
	"strings"
	"time"

	"github.com/countersign/countersign/internal/auth/signature"
	"github.com/countersign/countersign/signals"
)

// PrepareInput asks for a block's plan.
type PrepareInput struct {
	// Run is the workflow's first run, which a reset does not change.
	Run        string             `json:"run"`
	Submission signals.Submission `json:"submission"`
	Submitter  string             `json:"submitter"`
	// Again means that the block has been waiting, and that its profile has changed.
	Again bool `json:"again,omitempty"`
}

// Plan is everything that is fixed about a block before anyone is asked.
type Plan struct {
	Eligibility
	Route
	// Redirect means that the host at Route must prepare this block, and that the rest is not fixed yet.
	Redirect bool `json:"redirect,omitempty"`

	Host           string           `json:"host,omitempty"`
	Profile        string           `json:"profile,omitempty"`
	Language       string           `json:"language,omitempty"`
	Filename       string           `json:"filename,omitempty"`
	TimeoutSeconds float64          `json:"timeout_seconds,omitempty"`
	Sandbox        *signals.Sandbox `json:"sandbox,omitempty"`
	// Generation is the session's, which a restart changes.
	Generation      string        `json:"generation,omitempty"`
	Hints           []string      `json:"hints,omitempty"`
	ApprovalTimeout time.Duration `json:"approval_timeout,omitempty"`
	// Warm means that the host has begun to make the block's sandbox ahead.
	Warm bool `json:"warm,omitempty"`
	// ReportsStart is false only in histories of the first release, whose replay it steers.
	ReportsStart bool `json:"reports_start,omitempty"`
}

// WarmLife is how long a sandbox made ahead waits for its block. Whoever takes longer will not notice a cold start.
const WarmLife = time.Minute

// Eligibility is what can change while a block waits.
type Eligibility struct {
	// Stop ends the block unrun. Nil lets it go on.
	Stop *Result `json:"stop,omitempty"`
	// ProfileChanged means that the block would now run in another sandbox than it was prepared for.
	ProfileChanged bool `json:"profile_changed,omitempty"`
	// Queued means that the block before it in its batch has not finished.
	Queued bool `json:"queued,omitempty"`
	FileView
	// Rule is the profile's, as it is configured now.
	Rule ApprovalRule `json:"rule,omitzero"`
	// Hint is one more for the overseer.
	Hint string `json:"hint,omitempty"`
}

// RecheckInput asks for a waiting block's [Eligibility].
type RecheckInput struct {
	Run         string          `json:"run"`
	Submitter   string          `json:"submitter"`
	Session     string          `json:"session,omitempty"`
	Generation  string          `json:"generation,omitempty"`
	After       string          `json:"after,omitempty"`
	Sandbox     signals.Sandbox `json:"sandbox"`
	SubmittedAt time.Time       `json:"submitted_at,omitzero"`
	// KnownUploads is [HashUploads] of the list that the workflow has.
	KnownUploads string `json:"known_uploads,omitempty"`
}

// ExecuteInput asks for a block to be run. The gate believes none of it unless Approval covers it.
type ExecuteInput struct {
	Run            string   `json:"run"`
	Submitter      string   `json:"submitter"`
	Language       string   `json:"language"`
	Filename       string   `json:"filename,omitempty"`
	Code           string   `json:"code"`
	Session        string   `json:"session,omitempty"`
	Generation     string   `json:"generation,omitempty"`
	TimeoutSeconds float64  `json:"timeout_seconds"`
	Profile        string   `json:"profile"`
	ImageID        string   `json:"image_id,omitempty"`
	Settings       string   `json:"settings"`
	Approval       Decision `json:"approval"`
	// EarlierApprovals are those that the profile needs besides Approval, which came last.
	EarlierApprovals []Decision `json:"earlier_approvals,omitempty"`
	// UploadCount is the session's, as it was shown, and UploadRevision is the block's.
	UploadCount    int `json:"upload_count,omitempty"`
	UploadRevision int `json:"upload_revision,omitempty"`
	// Attempt counts from 1. Execute answers with the block's result, with the status running, or with the status approved if
	// the block must wait and has not started.
	Attempt int `json:"attempt,omitempty"`
}

// CollectInput asks for the result of a block whose Execute did not give it.
type CollectInput struct {
	Run        string    `json:"run"`
	ApprovedAt time.Time `json:"approved_at"`
	// Cancel kills the block if it is still running.
	Cancel bool `json:"cancel,omitempty"`
	// Requeue has a block that did not start keep its approval. The answer is then the status
	// approved, and promises that no Execute up to Attempt will ever start it.
	Requeue bool `json:"requeue,omitempty"`
	Attempt int  `json:"attempt,omitempty"`
	// ReportStart has a block that is running answered with that status, and not waited for.
	ReportStart bool `json:"report_start,omitempty"`
}

// TurnInput asks for an approved block's place in its host's queue.
// The answer is a [Result] with the status approved, whose Reason is empty if the block can start.
type TurnInput struct {
	Run        string    `json:"run"`
	Session    string    `json:"session,omitempty"`
	Profile    string    `json:"profile,omitempty"`
	ApprovedAt time.Time `json:"approved_at"`
	// Reason is what the block was last said to wait for.
	Reason string `json:"reason"`
}

// TokensInput asks whether the tokens behind a block's signatures have been revoked.
type TokensInput struct {
	// ApproverSignedIn means that the approval is a person's, and not a token's.
	ApproverSignedIn bool                 `json:"approver_signed_in,omitempty"`
	Submission       *signature.Signature `json:"submission"`
	Approval         *signature.Signature `json:"approval,omitempty"`
}

// Revoked answers a [TokensInput].
type Revoked struct {
	Submitter bool `json:"submitter,omitempty"`
	Approver  bool `json:"approver,omitempty"`
}

// BatchInput asks whether a batch's last block has been submitted.
type BatchInput struct {
	Last      string `json:"last"`
	Submitter string `json:"submitter"`
}

// BatchNotice tells a block that its batch is whole and that it may be prepared, or that it must end.
type BatchNotice struct {
	Submitter string `json:"submitter"`
	Whole     bool   `json:"whole"`
}

// CleanupInput names a block whose own sandbox must go.
type CleanupInput struct {
	Route
	Block   string `json:"block"`
	Profile string `json:"profile"`
}

// AlertInput raises an alert, once for each ID.
type AlertInput struct {
	Alert signals.Alert `json:"alert"`
	// Halt is raised first. Nil halts nothing.
	Halt *signals.Halt `json:"halt,omitempty"`
	// Webhook is set only in stored histories, whose workflows posted to the webhook themselves.
	Webhook bool `json:"webhook,omitempty"`
}

// SessionInput is the input of a session's workflow, and of its activities.
type SessionInput struct {
	Route
	Session signals.Session `json:"session"`
	// Opening tells this opening of the name from others.
	Opening string `json:"opening,omitempty"`
	// LastHost is where the name was last open, and so where its kept files are.
	LastHost string `json:"last_host,omitempty"`
	// Draining closes the session as soon as it has no unfinished block.
	Draining bool `json:"draining,omitempty"`
	// HostPatience is how long the session waits for a host that does not answer.
	HostPatience    time.Duration `json:"host_patience,omitempty"`
	HostSilentSince time.Time     `json:"host_silent_since,omitzero"`
	// Generation is the one to restart into.
	Generation string `json:"generation,omitempty"`
}

// SessionReport is a host's word on a session.
type SessionReport struct {
	Route
	// Redirect means that the host at Route must open the session. The rest is then empty.
	Redirect bool                  `json:"redirect,omitempty"`
	Status   signals.SessionStatus `json:"status"`
	Reason   string                `json:"reason,omitempty"`
	Host     string                `json:"host,omitempty"`
	// Profile is the one that the session has now, since it can be moved.
	Profile string `json:"profile,omitempty"`
	// Busy means that the session has an unfinished block.
	Busy bool `json:"busy,omitempty"`
	// HostPatience is for the session's input.
	HostPatience time.Duration `json:"host_patience,omitempty"`
	// IdleIn is how long the session may stay unused before it must ask again. If it is not positive, the session closes.
	IdleIn time.Duration `json:"idle_in,omitempty"`
}

// The reasons for a close that someone asked for: a person or an agent, the operator's time limit, or a batch.
const (
	closedBySuffix = " closed it"
	ClosedIdle     = "it was idle for too long"
	ClosedBatch    = "its batch finished"
)

// ClosedBy is the reason for a close that the holder of a token asked for.
func ClosedBy(name string) string { return cmp.Or(name, "someone") + closedBySuffix }

// ClosedOnPurpose reports whether a session's reason for closing is one for which its files are deleted.
func ClosedOnPurpose(reason string) bool {
	return reason == ClosedIdle || reason == ClosedBatch || strings.HasSuffix(reason, closedBySuffix)
}
