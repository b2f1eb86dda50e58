package protocol

import (
	"time"

	"github.com/countersign/countersign/internal/tree"
)

// Version is that of the protocol. A guest can outlive an upgrade of its worker, which then replaces its sandbox if this differs.
// When it changes, the ledger needs a migration too, by which a start knows to check that nothing would be lost.
const Version = "2"

// The operations, with their request and answer bodies.
const (
	OpHello  = "hello"  // ends whatever the previous worker had open
	OpSetup  = "setup"  // Setup → []string, those of Setup.Probe that exist
	OpRenew  = "renew"  // renews the lease
	OpStart  = "start"  // Start, and the code as data
	OpExpect = "expect" // Start, of the block that is likely to come next, without its code
	OpWait   = "wait"   // Block → outcome.Outcome
	OpTail   = "tail"   // Block → []outcome.Chunk
	OpOutput = "output" // Block → the offset as eight bytes, and then data, as outcome.Backlog.Next gives them
	OpKill   = "kill"   // Block
	OpList   = "list"   // → []outcome.File
	OpAccess = "access" // []Access → those that a block would be refused
	OpOpen   = "open"   // Handle with a Name → Handle
	OpCreate = "create" // Handle with a Name → Handle
	OpScan   = "scan"   // Scan → Handle of tree.Changes as JSON, or no handle if there are none
	OpPack   = "pack"   // []tree.Name → Handle of those files' contents, one after another
	OpUnpack = "unpack" // Unpack → Handle that takes a tar archive
	OpAssume = "assume" // []tree.Entry, the names and hashes of files that have just been uploaded to the workspace
	OpAccept = "accept" // Block → Handle of a connection, whose Name is its destination unless it was made to the proxy
	OpRead   = "read"   // Handle → data, which is empty at the end
	OpWrite  = "write"  // Handle, and data
	OpStream = "stream" // OpWrite for the Handle of OpUnpack; these are done in order, so several may be on their way
	OpFinish = "finish" // Handle; puts a created file in place, or ends a connection's writes
	OpClose  = "close"  // Handle
)

// Error is a refusal by the guest.
type Error struct {
	Kind    string `json:"kind,omitempty"`
	Message string `json:"message"`
}

func (e *Error) Error() string { return e.Message }

// The kinds of [Error] that the worker tells apart.
const (
	NeverStarted = "never_started" // the block has not run here, and now never will
	NotFound     = "not_found"
	NoSpace      = "no_space"
)

// The addresses at which the guest listens inside a container.
const (
	ResolverIP   = "127.0.0.53"
	ProxyAddress = "127.0.0.53:3128"
)

// Setup is sent once, before any block.
type Setup struct {
	Workspace string `json:"workspace"`
	// Home is the folder that is kept with the workspace, if one is.
	Home string `json:"home,omitempty"`
	// Scripts is the folder for unnamed blocks, the helper module and the files in Support. It is renewed for each block.
	Scripts string            `json:"scripts"`
	Support map[string]string `json:"support,omitempty"`
	// Env is each block's environment, over the image's PATH and other variables.
	// "$PATH" in its PATH stands for the image's.
	Env     map[string]string `json:"env"`
	Helpers string            `json:"helpers,omitempty"`
	Watch   bool              `json:"watch,omitempty"`
	// Writable lists the folders in which a block can leave files.
	Writable []string `json:"writable,omitempty"`
	// Limits bound those of them that are on disk.
	Limits []Limit `json:"limits,omitempty"`
	// Names may be looked up without a halt. One that starts with a dot covers all below it.
	Names []string `json:"names,omitempty"`
	// Destinations may be reached, each as host:port, where a host may start with a dot too.
	Destinations []string `json:"destinations,omitempty"`
	// Forwards has a destination for each further address on which the guest is to listen.
	Forwards map[string]string `json:"forwards,omitempty"`
	// TrustsImage puts the image's own authorities in [TrustFile] too.
	TrustsImage bool `json:"trusts_image,omitempty"`
	// Shared means that the workspace is a host folder, which its owner must still be able to read and remove.
	Shared bool `json:"shared,omitempty"`
	// Notebook lets a kernel outlive each block.
	Notebook bool `json:"notebook,omitempty"`
	// Ahead is the command of a Python process to start before each block arrives. Empty starts none.
	Ahead []string `json:"ahead,omitempty"`
	Probe []string `json:"probe,omitempty"`
}

// Limit bounds what some folders hold together. Setting is the profile's key for Bytes.
type Limit struct {
	Setting string   `json:"setting"`
	Folders []string `json:"folders"`
	Bytes   int64    `json:"bytes"`
	Files   int64    `json:"files"`
}

// Start asks for one run.
type Start struct {
	Block string `json:"block"`
	// Command is given the file's path as its last argument.
	Command []string `json:"command"`
	// Filename is the file's place in the workspace. If it is empty, the file goes in Setup.Scripts as Script.
	Filename string        `json:"filename,omitempty"`
	Script   string        `json:"script,omitempty"`
	Timeout  time.Duration `json:"timeout"`
	// MaxOutput and OutputMemory are the limits of each stream's outcome.Backlog.
	MaxOutput    int64 `json:"max_output,omitempty"`
	OutputMemory int64 `json:"output_memory,omitempty"`
	// InWorkspace puts an unnamed block's file in the workspace, for as long as it runs.
	InWorkspace bool `json:"in_workspace,omitempty"`
	// Support has more files for Setup.Scripts.
	Support map[string]string `json:"support,omitempty"`
	// Authority is a certificate in PEM, for [TrustFile].
	Authority string `json:"authority,omitempty"`
	// Cell means that Command hands the code to the notebook's kernel.
	Cell bool `json:"cell,omitempty"`
	// Imports are modules that the code begins by importing, in order. Its process may have imported them already.
	Imports []string `json:"imports,omitempty"`
}

// Prepares reports whether there is more to do ahead of the block than to start Python.
func (s Start) Prepares() bool {
	return s.Filename == "" && !s.InWorkspace && (s.Cell || len(s.Imports) > 0)
}

// ExpectationLife is how long the guest keeps what it has prepared for an expected block.
const ExpectationLife = 10 * time.Minute

// ImportsFile is the file in Setup.Scripts that names the modules for a prestarted process to import.
const ImportsFile = "imports"

// TrustFile is the file in Setup.Scripts with the authorities that a block with services trusts.
const TrustFile = "authorities.pem"

// PythonScript is the Script of an unnamed Python block.
const PythonScript = "block.py"

// KernelDir is the folder in Setup.Scripts that holds a notebook kernel's sockets, and a link "pid" to its process ID.
const KernelDir = "kernel"

// Block names a run, with whatever the operation needs besides.
type Block struct {
	ID string `json:"id"`
	// Attempt describes an escape attempt. If it is set, OpKill ends the block as halted.
	Attempt string   `json:"attempt,omitempty"`
	From    [2]int64 `json:"from,omitzero"`
	Stream  int      `json:"stream,omitempty"`
}

// Access is a path that blocks are meant to read, and perhaps to write.
type Access struct {
	Path  string `json:"path"`
	Write bool   `json:"write,omitempty"`
}

// Scan asks what has changed since the scan with a token.
type Scan struct {
	Since string `json:"since,omitempty"`
}

// Unpack asks to put files in place.
type Unpack struct {
	// Exact is for files from a checkpoint. They keep their modes, times and links, and only the host's reserve limits them.
	Exact bool `json:"exact,omitempty"`
	// First the files in Remove go or, with Replace, all.
	Replace bool        `json:"replace,omitempty"`
	Remove  []tree.Name `json:"remove,omitempty"`
}

// Handle is an open file or connection.
type Handle struct {
	ID   uint64 `json:"id,omitempty"`
	Name string `json:"name,omitempty"`
	Size int64  `json:"size,omitempty"`
	tree.Attributes
}
