package datadir

import (
	"errors"
	"os"
)

// LockMode says how to lock a file. Those that try do not wait.
type LockMode int

// The values of [LockMode].
const (
	Exclusive LockMode = iota
	Shared
	TryExclusive
	TryShared
)

func (m LockMode) isExclusive() bool { return m == Exclusive || m == TryExclusive }
func (m LockMode) waits() bool       { return m == Exclusive || m == Shared }

// Locked reports whether a process holds a file's lock for itself.
func Locked(path string) bool {
	unlock, err := LockFile(path, TryShared)
	if err == nil {
		unlock()
	}
	return errors.Is(err, errLocked)
}

// LockFile locks the file at path, which it creates if need be. The lock ends with the process, if not before.
func LockFile(path string, mode LockMode) (unlock func(), err error) {
	return openAndLock(path, os.O_CREATE|os.O_RDWR, mode)
}

// LockFolder is LockFile for a folder that exists.
func LockFolder(path string, mode LockMode) (unlock func(), err error) {
	return openAndLock(path, os.O_RDONLY, mode)
}

func openAndLock(path string, flags int, mode LockMode) (unlock func(), err error) {
	f, err := os.OpenFile(path, flags, 0o600)
	if err != nil {
		return nil, err
	}
	if err := lock(f, mode); err != nil {
		f.Close()
		return nil, err
	}
	return func() { f.Close() }, nil
}
