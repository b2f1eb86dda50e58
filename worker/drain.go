package worker

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/countersign/countersign/internal/datadir"
)

// A host drains for as long as some process holds the lock on this file, so a drain that is interrupted is called off.
// The host writes to the file when it has finished.
const drainFile = "drain"

// isDraining reports whether the host on a data directory has been asked to drain.
func isDraining(dir datadir.Dir) bool { return datadir.Locked(dir.Path(drainFile)) }

// reportDrainProgress tells the command that asked for the drain what is left.
func reportDrainProgress(dir datadir.Dir, blocks, sessions, sandboxes int) {
	report := fmt.Appendf(nil, "unfinished blocks: %d, sessions: %d, sandboxes: %d", blocks, sessions, sandboxes)
	_ = os.WriteFile(dir.Path(drainFile), report, 0o600) // the drain goes on without it
}

// reportDrained tells that command that the drain has finished.
func reportDrained(dir datadir.Dir) error {
	return os.WriteFile(dir.Path(drainFile), []byte(drained), 0o600)
}

const drained = "drained"

// Drain has the worker on a data directory take no new work, and returns once it has finished what it had and stopped.
// If none is running, or it stops early, runWorker is called to stand in. Progress hears what is left, as that changes.
func Drain(ctx context.Context, dir datadir.Dir, progress func(string), runWorker func() error) error {
	if dir.Use() != datadir.Worker {
		return fmt.Errorf("no worker has used %s: name the worker's data directory with --data", dir)
	} else if isDraining(dir) {
		return errors.New("the host is being drained already: wait for that, or interrupt it")
	}
	unlock, err := datadir.LockFile(dir.Path(drainFile), datadir.Exclusive)
	if err != nil {
		return err
	}
	defer unlock()
	if err := os.Truncate(dir.Path(drainFile), 0); err != nil {
		return err
	}
	for last := ""; ; time.Sleep(200 * time.Millisecond) {
		inUse := dir.InUse()
		data, _ := os.ReadFile(dir.Path(drainFile))
		switch report := string(data); {
		case report == drained && !inUse:
			return nil
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case !inUse:
			if err := runWorker(); err != nil && !errors.Is(err, datadir.ErrInUse) {
				return err
			}
		case report != last && report != "" && report != drained:
			progress(report)
			last = report
		}
	}
}
