package signals

import "time"

// StepKind says what made a step in a session's history.
type StepKind string

// The values of [StepKind].
const (
	StepBlock    StepKind = "block"
	StepUpload   StepKind = "upload"
	StepRemoval  StepKind = "removal"
	StepUndo     StepKind = "undo"
	StepRecovery StepKind = "recovery"
	StepSetup    StepKind = "setup" // the making of a sandbox, with the profile's init command
)

// Step is one change to a session's files.
type Step struct {
	// Number counts from 1 after each opening or restart.
	Number int       `json:"number"`
	Kind   StepKind  `json:"kind"`
	At     time.Time `json:"at"`
	// By is who did it or, for a block, who approved it.
	By    string `json:"by,omitempty"`
	Block string `json:"block,omitempty"`
	// Path is what was uploaded or removed. Purged means that it was taken out of the earlier steps too.
	Path   string `json:"path,omitempty"`
	Purged bool   `json:"purged,omitempty"`
	// Undid is the number of the first step that an undo took back.
	Undid int `json:"undid,omitempty"`
	// With names the earlier blocks and uploads whose changes could be saved only together with this step's.
	With []string `json:"with,omitempty"`
	// These count the files and links in the workspace.
	Created int `json:"created"`
	Changed int `json:"changed"`
	Deleted int `json:"deleted"`
}

// Edit is what an undo, a removal or a recovery did to a session's files.
type Edit struct {
	Session string `json:"session"`
	// Step is the one that it added. After a dry run, its number is zero.
	Step Step `json:"step"`
	// Undone are the steps that an undo took back, the oldest first.
	Undone []Step `json:"undone,omitempty"`
	// Files has up to 100 of those that it created, changed or deleted.
	Files []File `json:"files,omitempty"`
	// Note says what it did not reach.
	Note string `json:"note,omitempty"`
}
