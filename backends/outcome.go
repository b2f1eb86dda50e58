package backends

import "github.com/countersign/countersign/internal/outcome"

// The guest is built from its own source alone, so these types are defined beside it, and named here for everyone else.
type (
	// Outcome is a finished run. A backend sets End, ExitCode, Output, Files, StartedAt and FinishedAt.
	// ExitCode is 128 plus the signal's number if a signal ended the process. Files lists only the
	// files that the block created or changed, including its own if Run.Filename names one.
	// Outcome.ListChanges fills that in, with the files that the block deleted.
	// For a halted block it also sets Attempt, worded to follow "it tried to".
	Outcome = outcome.Outcome
	// End says what ended a block's process.
	End = outcome.End
	// Output is what was kept of both streams. Build one with a [Capture].
	Output = outcome.Output
	// Capture keeps the start and the end of each stream, and hashes the whole. The zero value is empty.
	// Call Write(Stdout, data) or Write(Stderr, data) as output arrives, and Output for what there is so far.
	Capture = outcome.Capture
	// Backlog holds one stream until the worker has stored it. Write to it as output arrives, call End when the block's
	// processes have ended, and answer [OutputSource]'s Output with Next.
	Backlog = outcome.Backlog
	// Chunk is a piece of one stream. Output.Chunks returns them.
	Chunk = outcome.Chunk
	// File is a file in a workspace, with its Name, Size and SHA256 in hexadecimal.
	File = outcome.File
	// Folder sums up the files that a block wrote in a bulky folder. Outcome.ListFiles decides which those are.
	Folder = outcome.Folder
	// Display is a figure that a block showed. A backend sets its Name, such as figure-1.png (or .jpg, .svg or .html), and its Data.
	Display = outcome.Display
	// Connection counts the connections that a block made to one allowed Destination, at one Address.
	Connection = outcome.Connection
)

// NewBacklog returns a backlog for the first limit bytes of a stream. Its writer waits while it holds that much memory.
func NewBacklog(limit, memory int64) *Backlog { return outcome.NewBacklog(limit, memory) }

// The values of [End].
const (
	Exited      = outcome.Exited
	OutOfMemory = outcome.OutOfMemory
	TimedOut    = outcome.TimedOut
	Killed      = outcome.Killed // on request
	Halted      = outcome.Halted // it tried to leave the sandbox
)

// The indexes of the two streams.
const (
	Stdout = outcome.Stdout
	Stderr = outcome.Stderr
)

// MaxFiles is the most files that an [Outcome] may list. FilesDropped counts the rest.
const MaxFiles = outcome.MaxFiles
