package server

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"github.com/countersign/countersign/internal/datadir"
)

// A host drains for as long as some process holds the lock on this file, so a drain that is interrupted is called off.
// The host writes to the file when it has finished.
const drainFile = "drain"

// settle is how long a draining host must have been empty. It covers work that was placed before the server heard of the drain.
const settle = 5 * time.Second

func draining(dir datadir.Dir) bool { return datadir.Locked(dir.Path(drainFile)) }

// drain ends the process if the host is draining and has held nothing for long enough, and reports whether it did.
func (h *Host) drain(ctx context.Context, emptySince *time.Time) bool {
	if !draining(h.dir) {
		*emptySince = time.Time{}
		return false
	}
	blocks, sessions, err := h.cluster.Holds(ctx, h.ID)
	load, loadErr := h.Worker.Host.Load()
	if err != nil || loadErr != nil || blocks+sessions+load.Sandboxes+load.Waiting > 0 {
		*emptySince = time.Time{}
		if err == nil {
			_ = os.WriteFile(h.dir.Path(drainFile), fmt.Appendf(nil, "unfinished blocks: %d, sessions: %d, sandboxes: %d", blocks, sessions, load.Sandboxes), 0o600) // only to show progress
		}
		return false
	} else if emptySince.IsZero() {
		*emptySince = time.Now()
	}
	if time.Since(*emptySince) < settle || h.cluster.Deregister(ctx, h.ID) != nil {
		return false
	}
	h.log.Info("drained")
	h.end(os.WriteFile(h.dir.Path(drainFile), []byte(drained), 0o600))
	return true
}

const drained = "drained"

// Drain has the worker on a data directory take no new work, and returns once it has finished what it had and stopped.
// If none is running, or it stops early, runWorker is called to stand in. Progress hears what is left, as that changes.
func Drain(ctx context.Context, dir datadir.Dir, progress func(string), runWorker func() error) error {
	if dir.Use() != datadir.Worker {
		return fmt.Errorf("no worker has used %s: name the worker's data directory with --data", dir)
	} else if draining(dir) {
		return errors.New("the host is being drained already: wait for that, or interrupt it")
	}
	unlock, err := datadir.LockFile(dir.Path(drainFile), syscall.LOCK_EX)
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
