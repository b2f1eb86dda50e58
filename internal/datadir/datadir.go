// Package datadir owns the data directory: where it is, its format version,
// its lock, and how files in it are written.
package datadir

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v5"
)

// format is the version of the directory's layout. The databases in it carry their own.
const format = 1

// FormatFile holds that number.
const FormatFile = "format"

// ErrInUse means that another process holds the directory.
var ErrInUse = errors.New("another countersign process is using it")

// Dir is the absolute path of a data directory, which need not exist yet.
type Dir string

// Find returns the directory named by path, or the user's default if path is empty.
func Find(path string) (Dir, error) {
	if path == "" {
		base := os.Getenv("XDG_DATA_HOME")
		if !filepath.IsAbs(base) { // a relative one would move with the working directory
			home, err := os.UserHomeDir()
			if err != nil {
				return "", fmt.Errorf("find the data directory: %w: name one with --data", err)
			}
			base = filepath.Join(home, ".local", "share")
		}
		path = filepath.Join(base, "countersign")
	}
	abs, err := filepath.Abs(path)
	return Dir(abs), err
}

// Path returns the path of something in the directory.
func (d Dir) Path(parts ...string) string {
	return filepath.Join(append([]string{string(d)}, parts...)...)
}

// Restoring is what the format file holds until a restore has finished.
const Restoring = "restoring"

// Create makes the directory if need be, and refuses one that Check does.
func (d Dir) Create() error {
	if err := os.MkdirAll(string(d), 0o700); err != nil {
		return fmt.Errorf("create the data directory: %w: name another with --data", err)
	}
	err := d.Check()
	if errors.Is(err, fs.ErrNotExist) {
		return WriteFile(d.Path(FormatFile), fmt.Appendln(nil, format))
	}
	return err
}

// ErrPartlyRestored means that a restore was interrupted.
var ErrPartlyRestored = errors.New("holds part of a backup, since a restore was interrupted: run `countersign restore` again")

// CheckExists is Check for a command that needs a directory which has been used.
func (d Dir) CheckExists() error {
	err := d.Check()
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s is not a data directory: name one with --data", d)
	}
	return err
}

// Check refuses a directory that is in a newer format, or that is not whole. It returns fs.ErrNotExist for one never used.
func (d Dir) Check() error {
	data, err := os.ReadFile(d.Path(FormatFile))
	if errors.Is(err, fs.ErrNotExist) && d.holdsAny(bindingFile, "audit.db", "ledger.db", "temporal", "checkpoints") {
		return fmt.Errorf("%s is missing, as it is after a restore or a copy that was interrupted: restore the backup again, into an empty directory; "+
			"if you know the directory to be whole, put the line %d in that file", d.Path(FormatFile), format)
	} else if err != nil {
		return err
	} else if string(data) == Restoring {
		return fmt.Errorf("%s %w", d, ErrPartlyRestored)
	}
	found, err := strconv.Atoi(strings.TrimSpace(string(data)))
	if err != nil {
		return fmt.Errorf("%s does not hold a format number: restore the data directory from a backup", d.Path(FormatFile))
	}
	return CheckFormat(string(d), found, format)
}

// CheckFormat refuses something stored in a format newer than this program knows.
func CheckFormat(what string, found, known int) error {
	if found > known {
		return fmt.Errorf("%s is in format %d, and this countersign reads up to format %d: upgrade countersign", what, found, known)
	}
	return nil
}

// Lock creates the directory and holds it until unlock is called or the process ends.
func (d Dir) Lock() (unlock func(), err error) {
	if err := d.Create(); err != nil {
		return nil, err
	}
	// InUse holds the lock for an instant, so one refusal proves nothing.
	unlock, err = backoff.Retry(context.Background(), func() (func(), error) { return LockFile(d.Path("lock"), TryExclusive) },
		backoff.WithBackOff(backoff.NewConstantBackOff(10*time.Millisecond)), backoff.WithMaxTries(20))
	if errors.Is(err, errLocked) {
		return nil, fmt.Errorf("lock %s: %w: stop that one, or name another directory with --data", d, ErrInUse)
	} else if err == nil {
		_ = os.Remove(d.Path(serverFile)) // left by a crash
	}
	return unlock, err
}

// InUse reports whether a process holds the directory's lock.
func (d Dir) InUse() bool { return Locked(d.Path("lock")) }

const serverFile = "server.json"

// Server says where the directory's server listens.
type Server struct {
	// Address is the URL of the API.
	Address string `json:"address"`
	// TemporalAddress is the host:port to give Temporal's own tools.
	TemporalAddress string `json:"temporal_address"`
	// Upstream is the embedded Temporal server behind the door, which takes mTLS only.
	Upstream string `json:"upstream,omitempty"`
	PID      int    `json:"pid"`
	// Temporary means that the server belongs to one "countersign run", and stops with it.
	Temporary bool `json:"temporary,omitempty"`
}

// Announce records where the server listens. The caller holds the lock.
func (d Dir) Announce(s Server) error { return WriteJSON(d.Path(serverFile), s) }

// Server returns the addresses of the directory's server, if one is up.
func (d Dir) Server() (s Server, up bool) {
	data, err := os.ReadFile(d.Path(serverFile))
	up = err == nil && json.Unmarshal(data, &s) == nil && d.InUse()
	return s, up
}

// WriteFile replaces the file at path, durably and in one step, with one that only its owner can read.
func WriteFile(path string, data []byte) error { return WriteFrom(path, bytes.NewReader(data)) }

// WriteJSON is [WriteFile] for a value.
func WriteJSON(path string, value any) error {
	data, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	return WriteFile(path, append(data, '\n'))
}

// WriteFrom is [WriteFile] for a stream.
func WriteFrom(path string, contents io.Reader) error {
	dir := filepath.Dir(path)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	f, err := os.CreateTemp(dir, ".new-*")
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	_, err = io.Copy(f, contents)
	if err := errors.Join(err, f.Sync(), f.Close()); err != nil {
		return err
	}
	return Rename(f.Name(), path)
}

// Rename moves a file into place so that the move survives a power cut.
func Rename(from, to string) error {
	if err := os.Rename(from, to); err != nil {
		return err
	}
	return syncFolder(filepath.Dir(to))
}

// CheckSpace returns an error if the directory's disk is full.
func (d Dir) CheckSpace() error {
	if free, _ := d.Space(); free < 1<<20 {
		return fmt.Errorf("the disk that holds %s is full: free some space there, and all work will go on by itself", d)
	}
	return nil
}
