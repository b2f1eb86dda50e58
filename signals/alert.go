package signals

import (
	"slices"
	"time"
)

// AlertKind says what an alert is about.
type AlertKind string

// The values of [AlertKind].
const (
	AlertDenied    AlertKind = "denied"
	AlertEscalated AlertKind = "escalated"
	AlertHalted    AlertKind = "halted"
	AlertUnknown   AlertKind = "unknown"
	AlertCleanup   AlertKind = "cleanup"
	// AlertTerminated is about a block whose workflow was ended by hand.
	AlertTerminated AlertKind = "terminated"
	// AlertReceipt is about a finished block that could not be given its receipt.
	AlertReceipt AlertKind = "receipt"
	// AlertStorage is about a full disk, damaged data, or files that no session owns.
	AlertStorage AlertKind = "storage"
	// AlertRefused is about a request or a statement that a service's rules refused.
	AlertRefused AlertKind = "refused"
	// AlertAccess is about an operator who gave out the right to approve, from another machine.
	AlertAccess AlertKind = "access"
	// AlertHost is about a host that does not answer.
	AlertHost AlertKind = "host"
)

// Alert is something that an operator should know. It carries no code or output.
type Alert struct {
	ID        string    `json:"id"`
	Kind      AlertKind `json:"kind"`
	Message   string    `json:"message"`
	Block     string    `json:"block"`
	Session   string    `json:"session"`
	Submitter string    `json:"submitter"`
	Profile   string    `json:"profile"`
	RaisedAt  time.Time `json:"raised_at"`
	// AcknowledgedBy is empty while the alert is open.
	AcknowledgedBy string `json:"acknowledged_by"`
}

// HaltScope says what a halt covers.
type HaltScope string

// The values of [HaltScope].
const (
	HaltSubmitter HaltScope = "submitter"
	HaltProfile   HaltScope = "profile"
)

// Halt keeps the blocks of one submitter or profile from starting, until an operator lifts it. New ones are skipped.
// Those that were waiting are skipped too if it is a submitter's, and keep their approvals and their order if it is a profile's.
type Halt struct {
	Scope  HaltScope `json:"scope"`
	Name   string    `json:"name"`
	Reason string    `json:"reason"`
	// By is the operator who raised the halt, or else Block is the block that caused it.
	By    string    `json:"by,omitempty"`
	Block string    `json:"block"`
	Since time.Time `json:"since"`
	// Hosts are those of a cluster on which a profile is halted. Empty means all.
	Hosts []string `json:"hosts,omitempty"`
}

// Covers reports whether the halt applies on a host.
func (h Halt) Covers(host string) bool { return len(h.Hosts) == 0 || slices.Contains(h.Hosts, host) }
