package signals

import "time"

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
	// AlertStorage is about a full disk or a damaged database.
	AlertStorage AlertKind = "storage"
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

// Halt skips every block of one submitter or profile until an operator lifts it.
type Halt struct {
	Scope  HaltScope `json:"scope"`
	Name   string    `json:"name"`
	Reason string    `json:"reason"`
	// Block is the block that caused the halt.
	Block string    `json:"block"`
	Since time.Time `json:"since"`
}
