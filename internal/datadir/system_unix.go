//go:build unix

package datadir

import (
	"errors"
	"io/fs"
	"math"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

const errLocked = unix.EWOULDBLOCK

func lock(f *os.File, mode LockMode) error {
	how := unix.LOCK_SH
	if mode.isExclusive() {
		how = unix.LOCK_EX
	}
	if !mode.waits() {
		how |= unix.LOCK_NB
	}
	return unix.Flock(int(f.Fd()), how)
}

func syncFolder(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

func identify(path string) (identity, error) {
	var stat unix.Stat_t
	err := unix.Stat(path, &stat)
	return identity{inode: stat.Ino, changed: stat.Ctim.Nano(), modified: stat.Mtim.Nano()}, err
}

// Allocated returns the room that a file takes, which its holes do not.
func Allocated(info fs.FileInfo) int64 { return info.Sys().(*syscall.Stat_t).Blocks * 512 }

// Space returns how many bytes can still be written to the directory's disk, or the largest number if that is not known, and its size.
func (d Dir) Space() (free, whole int64) {
	var disk unix.Statfs_t
	if unix.Statfs(string(d), &disk) != nil || disk.Blocks == 0 {
		return math.MaxInt64, 0
	} else if disk.Files > 0 && disk.Ffree == 0 {
		return 0, 0
	}
	blocks := disk.Bavail
	if os.Geteuid() == 0 { // root may use the reserve
		blocks = disk.Bfree
	}
	return int64(blocks * uint64(disk.Bsize)), int64(disk.Blocks * uint64(disk.Bsize))
}
