//go:build linux

// Package agent is the guest: the supervisor program that runs inside a sandbox. It writes a block's file, starts and
// watches its processes, caps its output, moves files, relays egress, keeps the result for the worker, and exits when
// its lease runs out.
//
// In a container it is process 1. On the local backend it is a child of the
// worker, and adopts every orphan below it. It uses only the standard library,
// so that it can be built offline.
package agent

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/countersign/countersign/internal/guest/protocol"
)

type guest struct {
	lease   *lease
	procs   *processes
	handles handles
	writeMu sync.Mutex

	// selfTest is set while the watcher is being tested, and takes the place of a halt.
	selfTest atomic.Pointer[sightings]

	// linked is set when a block makes a hard link, through which a file can change with no event under its own name.
	linked atomic.Bool

	// startMu is held while a run or a prestarted process is being started.
	startMu sync.Mutex

	// indexMu guards the next two. The first index is the workspace's.
	indexMu sync.Mutex
	indexes []*index
	// lastScan is the token of the latest scan that the worker was sent.
	lastScan string
	// ranSinceScan is set if a block has started since the latest scan.
	ranSinceScan atomic.Bool

	mu sync.Mutex
	// The next six fields are set once, by setUp.
	disk      *disk
	setup     *protocol.Setup
	env       []string
	workspace *os.Root
	proxied   chan connection
	routes    routes
	udp       *udpTrap
	// run is the latest run. It keeps its result until the next one starts,
	// which the worker asks for only after storing that result.
	run *run
	// prestarted is the Python process that is waiting for the next block, or nil.
	prestarted *prestarted
	// expected is how the next block is likely to start, or nil.
	expected *protocol.Start
	// abandoned holds the blocks that were reported to the worker as never started. They must not start later.
	abandoned map[string]bool
}

// Serve answers the worker on standard input and output, and never returns.
func Serve(leaseLength time.Duration) {
	g := &guest{procs: newProcesses(), abandoned: map[string]bool{}}
	g.lease = newLease(leaseLength, g.exit)
	frames := protocol.NewReader(os.Stdin)
	for {
		frame, err := frames.Borrow()
		if err != nil {
			// A container's input stays open while workers come and go. Only a local guest gets here.
			g.exit()
		}
		if frame.Op == protocol.OpStream { // it waits only for the disk
			frame.Op = protocol.OpWrite
			g.answer(frame)
			continue
		}
		frame.Data = bytes.Clone(frame.Data)
		go g.answer(frame)
	}
}

func (g *guest) exit() {
	if !g.procs.inContainer { // in a container, the kernel kills every process when process 1 exits
		g.startMu.Lock()
		g.procs.killAll(0)
	}
	os.Exit(0)
}

func (g *guest) answer(request protocol.Frame) {
	reply := protocol.Frame{ID: request.ID}
	result, err := g.dispatch(request)
	if data, raw := result.([]byte); raw {
		reply.Data = data
	} else if err == nil && result != nil {
		reply.Body, err = json.Marshal(result)
	}
	var line []byte
	if err == nil {
		line, err = reply.Encode()
	}
	if err != nil {
		line, _ = protocol.Frame{ID: request.ID, Error: toProtocolError(err)}.Encode()
	}
	g.writeMu.Lock()
	defer g.writeMu.Unlock()
	_, _ = os.Stdout.Write(line) // if the worker has disconnected, it repeats the request when it reconnects
}

func toProtocolError(err error) *protocol.Error {
	if known, ok := errors.AsType[*protocol.Error](err); ok {
		return known
	}
	converted := &protocol.Error{Message: err.Error()}
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		converted.Message = pathErr.Err.Error()
	}
	if errors.Is(err, fs.ErrNotExist) {
		converted.Kind = protocol.NotFound
	} else if errors.Is(err, syscall.ENOSPC) {
		converted.Kind = protocol.NoSpace
	}
	return converted
}

// withBody decodes a request's body for its handler.
func withBody[T any](request protocol.Frame, handle func(T) (any, error)) (any, error) {
	var body T
	if err := json.Unmarshal(request.Body, &body); err != nil {
		return nil, err
	}
	return handle(body)
}

func (g *guest) dispatch(f protocol.Frame) (any, error) {
	g.mu.Lock()
	ready := g.setup != nil
	g.mu.Unlock()
	switch {
	case f.Op == protocol.OpHello:
		g.handles.closeAll()
		return nil, nil
	case f.Op == protocol.OpRenew:
		g.lease.renew(0)
		return nil, nil
	case f.Op == protocol.OpSetup && !ready:
		return withBody(f, g.setUp)
	case !ready:
		return nil, errors.New("the guest has not been set up")
	}
	switch f.Op {
	case protocol.OpStart:
		return withBody(f, func(s protocol.Start) (any, error) { return nil, g.start(s, f.Data) })
	case protocol.OpWait, protocol.OpTail, protocol.OpOutput, protocol.OpKill, protocol.OpAccept:
		return withBody(f, func(b protocol.Block) (any, error) { return g.onRun(f.Op, b) })
	case protocol.OpExpect:
		return withBody(f, g.expect)
	case protocol.OpAccess:
		return withBody(f, checkAccess)
	case protocol.OpList:
		return g.listFiles()
	case protocol.OpScan:
		return withBody(f, g.scanFiles)
	case protocol.OpPack:
		return withBody(f, g.packFiles)
	case protocol.OpUnpack:
		return withBody(f, g.unpackFiles)
	case protocol.OpAssume:
		return withBody(f, g.assumeUploaded)
	case protocol.OpOpen:
		return withBody(f, g.openFile)
	case protocol.OpCreate:
		return withBody(f, g.createFile)
	case protocol.OpRead, protocol.OpWrite, protocol.OpFinish, protocol.OpClose:
		g.lease.renew(0) // a transfer may take longer than the lease
		return withBody(f, func(h protocol.Handle) (any, error) { return g.handles.do(f.Op, h.ID, f.Data) })
	}
	return nil, fmt.Errorf("the guest does not accept the operation %q now", f.Op)
}

func (g *guest) onRun(op string, b protocol.Block) (any, error) {
	// Taking startMu lets a start that is under way finish first.
	g.startMu.Lock()
	g.mu.Lock()
	r := g.run
	unknown := r == nil || r.block != b.ID
	if unknown && op == protocol.OpWait {
		g.abandoned[b.ID] = true
	}
	g.mu.Unlock()
	g.startMu.Unlock()
	if unknown {
		return nil, &protocol.Error{Kind: protocol.NeverStarted, Message: "the block was not started in this sandbox"}
	}
	switch op {
	case protocol.OpWait:
		<-r.done
		return r.outcome, nil
	case protocol.OpTail:
		return r.capture.Output().Chunks(b.From), nil
	case protocol.OpOutput:
		offset, data := r.backlogs[b.Stream&1].Next(context.Background(), b.From[b.Stream&1])
		return append(binary.BigEndian.AppendUint64(nil, uint64(offset)), data...), nil
	case protocol.OpKill:
		r.kill(b.Attempt)
		return nil, nil
	}
	return g.accept(r)
}

// haltRun halts the running block because of an escape attempt. The description is worded to follow "it tried to".
func (g *guest) haltRun(what string) {
	if seen := g.selfTest.Load(); seen != nil {
		seen.add(what)
		return
	}
	g.mu.Lock()
	r, a := g.run, g.prestarted
	g.mu.Unlock()
	g.spoil(a) // its block must make the attempt itself, and be halted for it
	if r != nil {
		r.kill(what)
	}
}
