package datadir

import (
	"errors"
	"io/fs"
	"math"
	"os"

	"golang.org/x/sys/windows"
)

// Only the client commands run on Windows, so this is no more than they need.

const errLocked = windows.ERROR_LOCK_VIOLATION

func lock(f *os.File, mode LockMode) error {
	var flags uint32
	if mode.isExclusive() {
		flags = windows.LOCKFILE_EXCLUSIVE_LOCK
	}
	if !mode.waits() {
		flags |= windows.LOCKFILE_FAIL_IMMEDIATELY
	}
	return windows.LockFileEx(windows.Handle(f.Fd()), flags, 0, 1, 0, new(windows.Overlapped))
}

// syncFolder does nothing, since Windows cannot flush a folder.
func syncFolder(string) error { return nil }

func identify(string) (identity, error) { return identity{}, errors.ErrUnsupported }

// Allocated returns a file's size, since its holes are not known.
func Allocated(info fs.FileInfo) int64 { return info.Size() }

// Space returns the largest number, which means that the free space is not known.
func (Dir) Space() (free, whole int64) { return math.MaxInt64, 0 }
