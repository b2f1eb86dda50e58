//go:build !linux

package datadir

// birthTime is not used on macOS, where a copy can be given its original's.
func birthTime(string) (nanoseconds int64, known bool) { return 0, false }
