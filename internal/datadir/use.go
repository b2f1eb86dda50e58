package datadir

import (
	"cmp"
	"fmt"
	"os"
	"strings"
)

// Use is the command that a directory belongs to.
type Use string

// The values of [Use].
const (
	Alone   Use = "serve" // with its own Temporal server and worker
	Cluster Use = "serve --temporal-address"
	Worker  Use = "worker"
)

const useFile = "use"

// Use returns what the directory is used for. One that was never used is [Alone]'s.
func (d Dir) Use() Use {
	data, _ := os.ReadFile(d.Path(useFile))
	return cmp.Or(Use(strings.TrimSpace(string(data))), Alone)
}

// Dedicate records a use that LockFor allowed. The caller holds the lock.
func (d Dir) Dedicate(use Use) error {
	if d.Use() == use {
		return nil
	}
	return WriteFile(d.Path(useFile), fmt.Appendln(nil, use))
}

// LockFor is Lock, but refuses a directory that belongs to another command. A server may
// move on to a cluster and never back, since the two would each miss the other's halts and blocks.
func (d Dir) LockFor(use Use) (unlock func(), err error) {
	if found := d.Use(); found != use && found != Alone {
		return nil, fmt.Errorf("%s belongs to `countersign %s`: run that, or name another directory with --data", d, found)
	}
	return d.Lock()
}
