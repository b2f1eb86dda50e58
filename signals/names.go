// Package signals is Countersign's wire contract: the names, payloads and
// digest that clients and workflows share.
//
// Everything is plain JSON, so any Temporal client can take part. An
// orchestrator starts [BlockWorkflow] with a [Submission], an overseer sends
// the [Approve] or [Deny] signal with a [Decision], and the workflow's result
// is a [Block].
package signals

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// TaskQueue is where every Countersign workflow runs.
const TaskQueue = "countersign"

// Workflow types that clients start.
const (
	BlockWorkflow   = "BlockWorkflow"
	SessionWorkflow = "SessionWorkflow"
)

// Signals that decide a block. Each carries a [Decision].
const (
	Approve = "approve"
	Deny    = "deny"
)

// BlockQuery returns a [Block] as it stands.
const BlockQuery = "block"

// CallerHeader names the token's holder, in the gRPC header of each of the server's answers.
const CallerHeader = "countersign-caller"

// ReleaseHeader carries Release in the requests of the countersign command, and in each answer of the HTTP API. The command
// uses routes that may change, so a server refuses a command whose number is not its own.
const (
	ReleaseHeader = "Countersign-Release"
	Release       = "3"
)

// Search attributes, all of type Keyword.
const (
	AttrStatus    = "CountersignStatus"
	AttrSession   = "CountersignSession"
	AttrSubmitter = "CountersignSubmitter"
	AttrProfile   = "CountersignProfile"
	AttrDigest    = "CountersignDigest"
	AttrHost      = "CountersignHost"
	AttrSettings  = "CountersignSettings"
)

// DefaultProfile is used when a submission names neither a profile nor an open session.
const DefaultProfile = "default"

// Limits, in bytes.
const (
	MaxCode = 256 << 10
	// MaxText bounds an origin, a reason and an idempotency key.
	MaxText = 2 << 10
)

var namePattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._@-]{0,63}$`)

// CheckName reports whether name can identify a block, session, profile or
// token. What names the kind of thing in the error.
func CheckName(what, name string) error {
	if namePattern.MatchString(name) {
		return nil
	}
	return fmt.Errorf("%s %.80q is not valid: use 1 to 64 letters, digits, '.', '_', '@' or '-', starting with a letter or digit", what, name)
}

// MaxBatch is the most blocks that can be submitted together.
const MaxBatch = 50

// BatchID is the ID of the block at a position, counted from 1, in the batch whose first block has the given ID.
func BatchID(first string, position int) string {
	if position == 1 {
		return first
	}
	return first + "-" + strconv.Itoa(position)
}

// FirstInBatch undoes [BatchID]. A block that is in no batch has the position zero, and is its own first.
func FirstInBatch(id string, position int) string {
	if position > 1 {
		return strings.TrimSuffix(id, "-"+strconv.Itoa(position))
	}
	return id
}

// BatchIDs lists the blocks that were submitted together with b, in order, b included.
func BatchIDs(b Block) (ids []string) {
	for position := range max(b.BatchSize, 1) {
		ids = append(ids, BatchID(FirstInBatch(b.ID, b.Position), position+1))
	}
	return ids
}

// NewID returns an ID for a block: a random one or, given an idempotency key, the same each time for the same submitter.
func NewID(submitter, key string) string {
	if key == "" {
		id := make([]byte, 6)
		rand.Read(id)
		return hex.EncodeToString(id)
	}
	sum := sha256.Sum256([]byte(submitter + "\n" + key))
	return hex.EncodeToString(sum[:10])
}
