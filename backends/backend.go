// Package backends defines what a sandbox provider must do. To add one, implement
// [Backend], check it with package backendtest, and give its [Definition] to worker.Run.
package backends

import (
	"context"
	"io"

	"github.com/countersign/countersign/internal/sandbox"
)

// Errors that callers match with errors.Is. Any other error means that the
// backend could not be reached, and that nothing can be concluded.
var (
	// ErrLost means that the sandbox is gone, with all that was in it.
	ErrLost = sandbox.ErrLost
	// ErrUnresponsive means that the backend is well, and that this one sandbox does not answer.
	ErrUnresponsive = sandbox.ErrUnresponsive
	// ErrNotStarted means that none of the block's code ran, and that none will.
	ErrNotStarted = sandbox.ErrNotStarted
	// ErrResultLost means that the block may have run, and that its result cannot be had.
	ErrResultLost = sandbox.ErrResultLost
	// ErrImageGone means that the backend is well, but no longer has the image that the sandbox was to be made from.
	ErrImageGone = sandbox.ErrImageGone
	// ErrNoFile means that the workspace has no such file.
	ErrNoFile = sandbox.ErrNoFile
	// ErrNoSpace means that a file does not fit.
	ErrNoSpace = sandbox.ErrNoSpace
	// ErrRefused means that the sandbox is well, and will not move that file.
	ErrRefused = sandbox.ErrRefused
)

// Backend makes the sandboxes of one profile.
type Backend interface {
	// Resolve checks that a sandbox can be made now, and says what it would hold.
	Resolve(ctx context.Context) (Image, error)
	// Packages lists the installed Python packages as name==version.
	Packages(ctx context.Context) ([]string, error)
	// Create makes an empty sandbox, in place of any left under the same ID.
	// If it fails, call Remove.
	Create(ctx context.Context, spec Spec) (Sandbox, error)
	// Attach reaches a sandbox that Create made, perhaps in an earlier
	// process, or returns ErrLost. It never makes one.
	Attach(ctx context.Context, spec Spec) (Sandbox, error)
	// Remove destroys a sandbox, from its ID alone. It succeeds if there is none.
	Remove(ctx context.Context, id string) error
	// List returns the IDs of this host's sandboxes, as far as the backend can tell.
	List(ctx context.Context) ([]string, error)
}

// Image is what a profile's sandboxes are made from.
type Image struct {
	// ID pins the contents. Empty means that the backend cannot.
	ID string
	// Contents is a hash of the image's files and settings, if two IDs can name the same ones. It may be empty.
	Contents  string
	Languages []string
	// Workspace is the working directory, as blocks see it.
	Workspace string
	// MaxCode is the largest block in bytes. Zero adds no limit to the usual one.
	MaxCode int
}

// Spec identifies a sandbox.
type Spec struct {
	ID string
	// Session is empty for a sandbox that belongs to one block.
	Session string
	// ImageID is from Resolve. Attach does not need it.
	ImageID string
	// WorkDir is the host folder to use as the workspace. Empty means none.
	WorkDir string
}

// Run is one approved block: its Block ID, its Language and Code, and its Timeout. Filename is where the code stays in the
// workspace, and empty leaves no file behind. Submitter is the name under which tools such as git should record the block's
// work. MaxOutput is how many bytes of each stream an [OutputSource] must be able to give.
type Run = sandbox.Run

// OutputSource is a [Sandbox] that can give a block's whole output. Without it, only the two ends of a long stream are kept,
// and asking for the whole fails.
type OutputSource interface {
	// Output returns the next bytes of one of the latest block's streams, and their offset in it. It is called while the block
	// runs and after it has ended. It may wait for more, and may return none until the block has ended.
	//
	// The sandbox may forget the bytes before from. If it is asked for those again, it returns the first that it still has.
	// A [Backlog] does all this.
	Output(ctx context.Context, block string, stream int, from int64) (offset int64, data []byte, err error)
}

// Sandbox is a connection to a sandbox. It is safe for concurrent use, but
// runs one block at a time.
type Sandbox interface {
	// Start begins a block, and never retries. Unless the error is
	// ErrNotStarted, the block may be running: Wait will tell.
	Start(ctx context.Context, run Run) error
	// Wait returns the outcome of the latest block, as often as it is asked.
	// It never starts code. It may return ErrNotStarted, ErrResultLost or ErrLost.
	Wait(ctx context.Context, block string) (Outcome, error)
	// Tail returns a running block's output from the given offsets, or nothing if the backend cannot.
	Tail(ctx context.Context, block string, from [2]int64) ([]Chunk, error)
	// Kill stops a block and every process that it started. It succeeds if the block has ended.
	Kill(ctx context.Context, block string) error
	// Renew proves that this is still the same sandbox, and puts off its expiry.
	Renew(ctx context.Context) error
	// Put stores size bytes under name, a clean relative path. A failure leaves any older file whole.
	// If contents is an [io/fs.File], its Stat gives the modification time and the executable bit to keep. A time of Unix zero means now.
	Put(ctx context.Context, name string, size int64, contents io.Reader) error
	// Get opens a plain file in the workspace. It follows no link out of it. If contents is an [io/fs.File], a download keeps those two.
	Get(ctx context.Context, name string) (contents io.ReadCloser, size int64, err error)
	// Files lists the workspace's plain files, by name.
	Files(ctx context.Context) ([]File, error)
	// Close drops the connection. It does not remove the sandbox.
	Close() error
}
