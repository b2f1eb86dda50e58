package signals

import (
	"strings"
	"time"
)

// SessionRequest is the input of [SessionWorkflow].
type SessionRequest struct {
	// Profile names the sandbox profile. Empty means [DefaultProfile].
	Profile string `json:"profile,omitempty"`
	// For names the agent that is to own it, if an operator opens it. AllowDownloads then lets that agent read its files.
	For            string `json:"for,omitempty"`
	AllowDownloads bool   `json:"allow_downloads,omitempty"`
}

// SessionID is the workflow ID of the session called name.
func SessionID(name string) string { return "session:" + name }

// BatchSessionPrefix, and then the first block's ID, names the session of a batch that was submitted without one.
const BatchSessionPrefix = "batch-"

// RunSessionPrefix is the same for a session that "countersign run" opens in order to move files.
const RunSessionPrefix = "run-"

// IsNamedSession reports whether a block has a session that its submitter chose, and not one that goes with its batch.
func IsNamedSession(session, block string) bool {
	for _, prefix := range []string{BatchSessionPrefix, RunSessionPrefix} {
		if first, ok := strings.CutPrefix(session, prefix); ok && (block == first || strings.HasPrefix(block, first+"-")) {
			return false
		}
	}
	return session != ""
}

// What a session's workflow accepts. None carries a payload.
const (
	SessionRestart = "restart" // an update, which returns the [Session]
	SessionClose   = "close"   // a signal
)

// SessionStatus is where a session stands.
type SessionStatus string

// The values of [SessionStatus].
const (
	SessionOpening SessionStatus = "opening"
	SessionOpen    SessionStatus = "open"
	SessionLost    SessionStatus = "lost" // its files went with its sandbox; a restart gives it a new one
	SessionClosed  SessionStatus = "closed"
)

// Session is a named sandbox whose files persist from block to block.
type Session struct {
	Name    string        `json:"name"`
	Owner   string        `json:"owner"`
	Profile string        `json:"profile"`
	Host    string        `json:"host"`
	Status  SessionStatus `json:"status"`
	// Reason says why the session is lost or closed.
	Reason   string     `json:"reason"`
	Restarts int        `json:"restarts"`
	OpenedAt time.Time  `json:"opened_at"`
	ClosedAt *time.Time `json:"closed_at"`
	// AllowDownloads means that an operator let its owner read its files, whatever its profile says.
	AllowDownloads bool `json:"allow_downloads,omitempty"`
	// RestartedAt is the time of the latest restart.
	RestartedAt time.Time `json:"restarted_at,omitzero"`
}

// IdleSession is a session that is not in use.
type IdleSession struct {
	Name   string    `json:"name"`
	Owner  string    `json:"owner"`
	UsedAt time.Time `json:"used_at"`
	// Size is how many bytes it takes in its host's data directory.
	Size int64 `json:"size"`
}
