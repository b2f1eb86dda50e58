// Package outcome describes how a block's process ended and what it wrote.
// Its JSON is stored in ledgers and workflow histories.
package outcome

import "time"

// End says what ended a process.
type End string

// The values of [End].
const (
	Exited      End = "exited"
	OutOfMemory End = "out_of_memory"
	OutOfSpace  End = "out_of_space"
	TimedOut    End = "timed_out"
	Killed      End = "killed" // on request
	Halted      End = "halted"
)

// HostReserve is the free space that a host keeps for itself.
const HostReserve = "reserve"

// MaxFiles is the most files that an outcome lists.
const MaxFiles = 500

// Outcome is a finished run.
type Outcome struct {
	End End `json:"end"`
	// ExitCode has meaning only if HasExitCode says so. A signal gives 128 plus its number.
	ExitCode int `json:"exit_code"`
	// Attempt says what a halted block tried, worded to follow "it tried to".
	Attempt string `json:"attempt,omitempty"`
	// KernelLost means that a notebook's variables are gone.
	KernelLost      bool         `json:"kernel_lost,omitempty"`
	Output          Output       `json:"output"`
	Files           []File       `json:"files,omitempty"`
	FilesDropped    int          `json:"files_dropped,omitempty"`
	Folders         []Folder     `json:"folders,omitempty"`
	Connections     []Connection `json:"connections,omitempty"`
	Displays        []Display    `json:"displays,omitempty"`
	DisplaysDropped int          `json:"displays_dropped,omitempty"`
	// LeftRunning counts the processes that were killed because the block's own had ended.
	LeftRunning int `json:"left_running,omitempty"`
	// MemoryKills counts the processes that were killed because the sandbox ran out of memory.
	MemoryKills int `json:"memory_kills,omitempty"`
	// LimitMet names the limit on the sandbox's files that the block met, if it met one: a setting, or HostReserve.
	LimitMet string `json:"limit_met,omitempty"`
	// LeftTemporary means that /tmp holds files.
	LeftTemporary bool `json:"left_temporary,omitempty"`
	// Deleted are the files that were there before the block and are gone, with the sizes that they had.
	Deleted        []File    `json:"deleted,omitempty"`
	DeletedDropped int       `json:"deleted_dropped,omitempty"`
	Usage          *Usage    `json:"usage,omitempty"`
	StartedAt      time.Time `json:"started_at"`
	FinishedAt     time.Time `json:"finished_at"`
}

// Usage is what a run's processes took. PeakMemory is the most bytes that any one of them had in memory.
type Usage struct {
	CPUSeconds float64 `json:"cpu_seconds"`
	PeakMemory int64   `json:"peak_memory"`
}

// HasExitCode reports whether the process ended by itself, or was killed for lack of memory or room.
func (o *Outcome) HasExitCode() bool {
	return o.End == Exited || o.End == OutOfMemory || o.End == OutOfSpace
}

// File is a file in a workspace.
type File struct {
	Name       string `json:"name"`
	Size       int64  `json:"size"`
	SHA256     string `json:"sha256,omitempty"`
	Executable bool   `json:"executable,omitempty"`
	// Modified is in Unix nanoseconds. Zero means that it is not known.
	Modified int64 `json:"modified,omitempty"`
	// Change is Created or Changed, in the list of the files that a block wrote.
	Change string `json:"change,omitempty"`
}

// What a block did to a file that it wrote.
const (
	Created = "created"
	Changed = "changed"
)
