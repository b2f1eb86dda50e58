package datadir

import "golang.org/x/sys/unix"

// birthTime returns when a file was made, in Unix nanoseconds, if its file system records that.
func birthTime(path string) (nanoseconds int64, known bool) {
	var stat unix.Statx_t
	err := unix.Statx(unix.AT_FDCWD, path, 0, unix.STATX_BTIME, &stat)
	return stat.Btime.Sec*1e9 + int64(stat.Btime.Nsec), err == nil && stat.Mask&unix.STATX_BTIME != 0 && stat.Btime.Sec != 0
}
