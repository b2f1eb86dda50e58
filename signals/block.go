package signals

import "time"

// Submission is the input of [BlockWorkflow]. Only Language and Code are required.
type Submission struct {
	Language string `json:"language"`
	Code     string `json:"code"`
	// Session names the session to run in, which is opened if the name is new.
	// Empty gives the block a sandbox of its own.
	Session string `json:"session,omitempty"`
	// Profile names the sandbox profile. Empty means the session's, or [DefaultProfile].
	Profile string `json:"profile,omitempty"`
	// TimeoutSeconds limits the run. Zero means the profile's default.
	TimeoutSeconds float64 `json:"timeout_seconds,omitempty"`
	// Origin says where the code came from. Overseers see it as a claim.
	Origin string `json:"origin,omitempty"`
	// After names an earlier block of the same session that must succeed first.
	After string `json:"after,omitempty"`
	// CloseSession closes the session once this block and those before it have finished.
	CloseSession bool `json:"close_session,omitempty"`
	// Position, counted from 1, and BatchSize make blocks a batch, of which none can be approved until all have arrived.
	// Their IDs must be as [BatchID] gives them, and each but the first must name the one before it in After.
	Position  int `json:"position,omitempty"`
	BatchSize int `json:"batch_size,omitempty"`
}

// Decision is the payload of the [Approve] and [Deny] signals.
type Decision struct {
	// Digest is the block's digest, or at least [MinDigestPrefix] of its
	// leading digits. A denial needs none.
	Digest string `json:"digest,omitempty"`
	// Reason reaches the submitter and the record. It may be empty.
	Reason string `json:"reason,omitempty"`
}

// Block is a block as every interface shows it. A field that does not apply
// yet is empty, or null.
type Block struct {
	ID       string `json:"id"`
	Session  string `json:"session"`
	Profile  string `json:"profile"`
	Language string `json:"language"`
	// Filename is set by a "# filename:" first line. Such a file stays in the workspace.
	Filename string `json:"filename"`
	Code     string `json:"code"`
	Origin   string `json:"origin"`
	After    string `json:"after,omitempty"`
	// Position, counted from 1, and BatchSize are set for a block that was submitted with others.
	Position       int     `json:"position,omitempty"`
	BatchSize      int     `json:"batch_size,omitempty"`
	TimeoutSeconds float64 `json:"timeout_seconds"`
	Digest         string  `json:"digest"`
	Host           string  `json:"host"`
	// Sandbox is the profile as it was resolved for this block.
	Sandbox *Sandbox `json:"sandbox"`
	// Uploads are the files that were put in the session, and are still as they were sent. A large folder is one entry, ending in "/".
	Uploads []File `json:"uploads,omitempty"`
	// UploadRevision goes up if files are uploaded while the block waits. The digest covers it, so no earlier approval counts.
	UploadRevision int `json:"upload_revision,omitempty"`
	// Effects are what its code may do, the riskiest first. They are kept current while it waits for a decision.
	Effects []Effect `json:"effects,omitzero"`
	// Undoable means that its session keeps a history, in which its changes to files can be undone.
	Undoable bool `json:"undoable,omitempty"`
	// Uses are the files that may run with the block. The list can miss those behind an unknown effect.
	// UsesDropped counts those beyond its limit.
	Uses        []Use `json:"uses,omitempty"`
	UsesDropped int   `json:"uses_dropped,omitempty"`
	// Hints point an overseer at what the code seems to do. They decide nothing.
	Hints []string `json:"hints,omitempty"`
	// Ignored describes the last few signals that were refused.
	Ignored []string `json:"ignored,omitempty"`

	Status Status `json:"status"`
	Ran    Ran    `json:"ran"`
	Cause  Cause  `json:"cause"`
	// Reason is one sentence that a model or a person can act on. For an approved block, it says what that waits for.
	Reason string `json:"reason"`
	// Notice says what the block's session had lost since the block before it. Reason ends with it too.
	Notice         string `json:"notice,omitempty"`
	SubmittedBy    string `json:"submitted_by"`
	DecidedBy      string `json:"decided_by"`
	DecisionReason string `json:"decision_reason"`
	// Approvers is set if the block's profile says who may approve, or needs more than one approval.
	Approvers *Approvers `json:"approvers,omitempty"`
	// Decisions are the approvals that stand, and then any denial, each with its note.
	Decisions []Act `json:"decisions,omitempty"`
	// LateDenial says who denied the block, and why, if that came too late to stop it.
	LateDenial string `json:"late_denial,omitempty"`

	// ExitCode is null unless the process ended without being stopped by Countersign.
	ExitCode *int `json:"exit_code"`
	// Stdout and Stderr are text, with only the two ends of a long stream. The server gives the exact bytes on request.
	Stdout string `json:"stdout"`
	Stderr string `json:"stderr"`
	// Output is both streams, in the order in which they were read.
	Output        string `json:"output"`
	StdoutDropped int64  `json:"stdout_dropped"`
	StderrDropped int64  `json:"stderr_dropped"`
	// Files were created or changed by the block. FilesDropped counts those beyond the list's limit.
	Files        []File `json:"files"`
	FilesDropped int    `json:"files_dropped,omitempty"`
	// Deleted are the files that the block removed or moved away, with the sizes that they had. DeletedDropped counts those beyond the limit.
	Deleted        []File `json:"deleted,omitempty"`
	DeletedDropped int    `json:"deleted_dropped,omitempty"`
	// Unforeseen names those of the changed and deleted files that no effect had named.
	Unforeseen []string `json:"unforeseen,omitempty"`
	// Folders sums up those of the dropped files that are in bulky folders.
	Folders []Folder `json:"folders,omitempty"`
	// Displays are the figures and rich displays that the block showed. They are output, and not files in its workspace.
	// DisplaysDropped counts those beyond the limits.
	Displays        []File `json:"displays,omitempty"`
	DisplaysDropped int    `json:"displays_dropped,omitempty"`
	// StartupFiles were written by the block, and will run before each later Python block in its session.
	StartupFiles []File `json:"startup_files,omitempty"`
	// Checkpoints is set for a block that ran in a session.
	Checkpoints *Checkpoints `json:"checkpoints,omitempty"`
	Connections []Connection `json:"connections,omitempty"`
	// Usage is set if the block ran, and its backend measures that.
	Usage *Usage `json:"usage,omitempty"`
	// Requests and Statements are what the block asked of services. CallsDropped counts those beyond the limits.
	Requests     []Request   `json:"requests,omitempty"`
	Statements   []Statement `json:"statements,omitempty"`
	CallsDropped int         `json:"calls_dropped,omitempty"`
	// Abridged means that Code, Stdout, Stderr or Output is cut short, to fit a
	// Temporal payload or an MCP result. The command line and the HTTP API give the whole.
	Abridged bool `json:"abridged,omitempty"`

	SubmittedAt time.Time  `json:"submitted_at"`
	ExpiresAt   *time.Time `json:"expires_at"`
	DecidedAt   *time.Time `json:"decided_at"`
	StartedAt   *time.Time `json:"started_at"`
	FinishedAt  *time.Time `json:"finished_at"`
}

// Act is one person's decision on a block.
type Act struct {
	By string `json:"by"`
	// Act is "approved" or "denied".
	Act    string    `json:"act"`
	Reason string    `json:"reason,omitempty"`
	At     time.Time `json:"at"`
}

// Piece is some of a block's output, as it is sent while the block runs.
type Piece struct {
	Stream string `json:"stream"`
	Text   string `json:"text"`
	// Data is the piece's bytes, if they are not UTF-8. Text then has U+FFFD in their place.
	Data []byte `json:"data,omitempty"`
	// Dropped is set if the piece stands for so many bytes from the middle of a long stream. Text then says so.
	Dropped int64 `json:"dropped,omitempty"`
	// Next is the offsets in stdout and stderr from which to go on after this piece.
	Next [2]int64 `json:"next"`
}

// Bytes returns the piece as the block wrote it.
func (p Piece) Bytes() []byte {
	if p.Data != nil {
		return p.Data
	}
	return []byte(p.Text)
}

// Entry is a block's row in a listing, which may lag a moment behind the block.
type Entry struct {
	ID        string `json:"id"`
	Status    Status `json:"status"`
	Session   string `json:"session"`
	Profile   string `json:"profile"`
	Language  string `json:"language"`
	Submitter string `json:"submitted_by"`
	// Preview is a line or two of the code, chosen to tell the block from others.
	Preview     string    `json:"preview"`
	SubmittedAt time.Time `json:"submitted_at"`
	// Position, BatchSize and Approvers are as in the [Block].
	Position  int        `json:"position,omitempty"`
	BatchSize int        `json:"batch_size,omitempty"`
	Approvers *Approvers `json:"approvers,omitempty"`
}

// Approvers says whose approvals a block needs, and whose it has. People are known by their tokens' names.
type Approvers struct {
	// Allowed lists those who may approve. Empty means any overseer. A block's submitter never may.
	Allowed []string `json:"allowed,omitempty"`
	// Needed is how many different people must approve.
	Needed     int      `json:"needed"`
	ApprovedBy []string `json:"approved_by,omitempty"`
}

// File is a file in a workspace, named relative to it.
type File struct {
	Name string `json:"name"`
	Size int64  `json:"size"`
	// SHA256 is in hexadecimal. It is empty in a plain listing.
	SHA256 string `json:"sha256,omitempty"`
	// Executable and Modified are set in a block's list of the files that it wrote.
	Executable bool      `json:"executable,omitempty"`
	Modified   time.Time `json:"modified,omitzero"`
	// Change is "created" or "changed" in that list. It is empty if the block's backend does not tell.
	Change string `json:"change,omitempty"`
	// UploadedBy is set in a block's list of uploads.
	UploadedBy string `json:"uploaded_by,omitempty"`
}

// Connection counts a block's connections to one allowed destination.
type Connection struct {
	Destination string `json:"destination"` // the host:port asked for
	Address     string `json:"address"`     // the ip:port dialled
	Count       int    `json:"count"`
}
