package signals

import "strings"

// Reload says which keys of a configuration were found to have changed.
type Reload struct {
	// Changed are in force. NeedsRestart keep their old values until then.
	Changed      []string `json:"changed"`
	NeedsRestart []string `json:"needs_restart"`
	// Warnings say what will not work as it now stands.
	Warnings []string `json:"warnings,omitempty"`
}

// Usage is what a block's processes took.
type Usage struct {
	CPUSeconds float64 `json:"cpu_seconds"`
	// PeakMemory is the most bytes that any one of them had in memory.
	PeakMemory int64 `json:"peak_memory"`
}

// AgentUsage sums up the blocks of one submitter that finished in a period.
type AgentUsage struct {
	Submitter string         `json:"submitter"`
	Blocks    map[Status]int `json:"blocks"`
	// WaitedSeconds is from each block's submission to its decision, or to its end if it had none.
	WaitedSeconds float64 `json:"waited_seconds"`
	CPUSeconds    float64 `json:"cpu_seconds"`
	// StoredBytes is what its open sessions take now. It is null if a host does not answer.
	StoredBytes *int64 `json:"stored_bytes"`
}

// GroupPrefix marks, among a profile's approvers, a group of the identity provider's.
const GroupPrefix = "group:"

// IsGroup reports whether one of a profile's approvers is a group.
func IsGroup(approver string) bool { return strings.HasPrefix(approver, GroupPrefix) }
