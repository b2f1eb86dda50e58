package datadir

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"sync"
)

// A host must notice that its directory is a copy, since the copy's ledger may lack claims.
//
// The directory has one marker file, whose inode and birth time no copy keeps. A change of owner or mode leaves both alone.
// The marker is renamed whenever something happens that a copy must not forget. So a copy that is
// written over the directory, file by file, brings back the marker's old name as a new file.

// MarkerFolder holds the marker.
const MarkerFolder = "marker"

// identity is what tells a file from a copy of it. Its times are in nanoseconds.
type identity struct {
	inode             uint64
	changed, modified int64
}

// Witness returns something about the directory and a file in it that a restart keeps and a copy does not.
// olderForm is what the first release would have returned. The caller holds the directory's lock.
func (d Dir) Witness(name string) (witness, olderForm string, err error) {
	marker, err := d.marker()
	if err != nil {
		return "", "", err
	}
	formatStat, formatErr := identify(d.Path(FormatFile))
	fileStat, fileErr := identify(d.Path(name))
	markerStat, markerErr := identify(marker)
	if err := errors.Join(formatErr, fileErr, markerErr); err != nil {
		return "", "", fmt.Errorf("look at %s: %w", d, err)
	}
	olderForm = fmt.Sprint(formatStat.changed, " ", fileStat.inode)
	born, known := birthTime(marker)
	if !known { // inodes are reused, so only the stricter form is safe
		return olderForm, olderForm, nil
	}
	// The time of the format file lets an operator declare a restore with "touch".
	return fmt.Sprint(formatStat.modified, fileStat.inode, markerStat.inode, born), olderForm, d.MoveMarker()
}

// marker returns the marker's path. Unless there is exactly one, it makes a new one.
func (d Dir) marker() (string, error) {
	if entries, _ := os.ReadDir(d.Path(MarkerFolder)); len(entries) == 1 {
		return d.Path(MarkerFolder, entries[0].Name()), nil
	}
	if err := os.RemoveAll(d.Path(MarkerFolder)); err != nil {
		return "", err
	}
	path := d.Path(MarkerFolder, rand.Text())
	return path, WriteFile(path, nil)
}

var movingMarker sync.Mutex

// MoveMarker makes every copy of the directory that exists now recognisable, even if it is written over the original.
func (d Dir) MoveMarker() error {
	movingMarker.Lock()
	defer movingMarker.Unlock()
	marker, err := d.marker()
	if err != nil {
		return err
	}
	return os.Rename(marker, d.Path(MarkerFolder, rand.Text()))
}
