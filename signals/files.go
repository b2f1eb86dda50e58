package signals

import "time"

// Use is a file in a block's sandbox that may run with it, although the approval does not cover its contents.
type Use struct {
	// Name is relative to the workspace, or starts with "~/" for the home folder.
	Name   string `json:"name"`
	Size   int64  `json:"size"`
	SHA256 string `json:"sha256,omitempty"`
	// LinksTo is set if it is a symbolic link.
	LinksTo string `json:"links_to,omitempty"`
	Why     UseWhy `json:"why"`
	// WrittenBy last changed its contents.
	WrittenBy Writer `json:"written_by"`
	// Uploaded is the hash that it had when it was uploaded, if a block has changed it since.
	Uploaded string `json:"uploaded,omitempty"`
	// NotShown is set in a block that has run, if the file came to be like this only after the approval.
	NotShown bool `json:"not_shown,omitempty"`
}

// UseWhy says why a file is listed as a [Use].
type UseWhy string

// The values of [UseWhy].
const (
	UseNamed       UseWhy = "named"       // the code visibly imports or runs it
	UseStartup     UseWhy = "startup"     // Python runs it before any block's code
	UseOverwritten UseWhy = "overwritten" // it was uploaded, or is in an uploaded folder, and a block has written it since
)

// Writer is the block or the upload that wrote a file. With neither, the profile's init command did.
type Writer struct {
	Block      string   `json:"block,omitempty"`
	ApprovedBy string   `json:"approved_by,omitempty"`
	Hints      []string `json:"hints,omitempty"`
	UploadedBy string   `json:"uploaded_by,omitempty"`
	// Or names the others that could have written it, if their changes could be saved only together.
	Or []string  `json:"or,omitempty"`
	At time.Time `json:"at,omitzero"`
}

// Folder sums up the files that a block wrote in one folder, such as node_modules.
type Folder struct {
	Name  string `json:"name"`
	Files int    `json:"files"`
	Size  int64  `json:"size"`
}

// Checkpoints places a block in the history of its session's files.
type Checkpoints struct {
	// Lineage is the same for all blocks between a session's opening or restart and its next restart or close.
	Lineage string `json:"lineage"`
	// Before and After are hashes of all the session's kept files. Either is empty if no checkpoint could be taken then.
	Before string `json:"before,omitempty"`
	After  string `json:"after,omitempty"`
}
