package payload

import (
	"fmt"
	"strings"

	"github.com/countersign/countersign/signals"
)

// Workflow types that only workers start.
const (
	CleanupWorkflow = "CleanupWorkflow"
	AlertWorkflow   = "AlertWorkflow"
	HaltWorkflow    = "HaltWorkflow"
	HostWorkflow    = "HostWorkflow"
)

// Activity types.
const (
	Prepare        = "Prepare"
	Recheck        = "Recheck"
	CheckTokens    = "CheckTokens"
	CheckBatch     = "CheckBatch"
	AwaitTurn      = "AwaitTurn"
	Execute        = "Execute"
	Collect        = "Collect"
	Cleanup        = "Cleanup"
	Alert          = "Alert"
	Notify         = "Notify"
	Wake           = "Wake"
	OpenSession    = "OpenSession"
	CheckSession   = "CheckSession"
	RestartSession = "RestartSession"
	CloseSession   = "CloseSession"
)

// Signals between workflows and workers. None can make anything run.
const (
	// RecheckSignal tells a block or session that what it waits on may have changed.
	RecheckSignal = "recheck"
	// TurnSignal carries what an approved block now waits for on its host. Empty means that its turn has come.
	TurnSignal = "turn"
	// FollowSignal asks a block to send RecheckSignal, when it ends, to the block whose ID it carries.
	FollowSignal = "follow"
	// BatchSignal passes a [BatchNotice] from one block of a batch to another.
	BatchSignal = "batch"
	// DrainSignal tells a session to close once it has no unfinished block.
	DrainSignal = "drain"
	// HostSignal extends a profile's halt to the host whose ID it carries.
	HostSignal = "host"
)

// Signals that an operator sends. Each carries [By].
const (
	AckSignal    = "ack"
	ResumeSignal = "resume"
)

// StateQuery returns a block's [State].
const StateQuery = "state"

// The values of signals.AttrStatus on an alert.
const (
	AlertOpen         = "open"
	AlertAcknowledged = "acknowledged"
)

// MemoKey is where a workflow's memo holds what a listing shows of it.
const MemoKey = "countersign"

// Attributes are the search attributes that a namespace needs.
var Attributes = []string{signals.AttrStatus, signals.AttrSession, signals.AttrSubmitter, signals.AttrProfile, signals.AttrDigest, signals.AttrHost, signals.AttrSettings}

// Settings is the value of signals.AttrSettings for a block that was shown in a sandbox.
func Settings(s signals.Sandbox) string { return fmt.Sprintf("%s:%.16s", s.Profile, s.Settings) }

// AlertID is the workflow ID of an alert. Like the other IDs here it has a colon, which no block's has.
func AlertID(id string) string { return "alert:" + id }

// HaltID is the workflow ID of a halt, which applies while that workflow runs.
func HaltID(scope signals.HaltScope, name string) string { return "halt:" + string(scope) + ":" + name }

// CleanupID is the workflow ID of a block's cleanup.
func CleanupID(block string) string { return "cleanup:" + block }

// HostID is the workflow ID of a host's registration.
func HostID(host string) string { return "host:" + host }

// IsAlertOrHalt reports whether a workflow ID is one of those.
func IsAlertOrHalt(id string) bool {
	return strings.HasPrefix(id, "alert:") || strings.HasPrefix(id, "halt:")
}
