package sandbox

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/countersign/countersign/internal/awake"
	"github.com/countersign/countersign/internal/code"
	"github.com/countersign/countersign/internal/guest/protocol"
	"github.com/countersign/countersign/internal/outcome"
	"github.com/countersign/countersign/internal/sandbox/support"
)

// answerTimeout bounds a request that the guest answers at once.
const answerTimeout = 20 * time.Second

// ErrNoAnswer means that it did not. The fault may be the sandbox's, or that of whatever carries its connection.
var ErrNoAnswer = errors.New("no answer came in time")

// Run is one approved block.
type Run struct {
	Block    string
	Language string
	// Filename is where the code stays in the workspace. Empty leaves no file behind.
	Filename string
	Code     string
	Timeout  time.Duration
	// Submitter is the name under which tools such as git should record the block's work.
	Submitter string
	// MaxOutput is how many bytes of each stream an output source must be able to give.
	MaxOutput int64
}

// Sandbox is a sandbox that runs the guest.
type Sandbox struct {
	conn     *conn
	settings Settings
}

// Connect greets the guest at the other end of stream. It closes the stream if it fails.
func Connect(ctx context.Context, stream io.ReadWriteCloser, profile Settings) (*Sandbox, error) {
	s := &Sandbox{newConn(stream), profile}
	if err := s.ask(ctx, protocol.OpHello, nil, nil, nil); err != nil {
		s.Close()
		return nil, fmt.Errorf("greet the guest: %w", err)
	}
	return s, nil
}

func (s *Sandbox) ask(ctx context.Context, op string, body any, data []byte, result any) error {
	ctx, cancel := awake.WithTimeoutCause(ctx, answerTimeout, ErrNoAnswer)
	defer cancel()
	_, err := s.conn.call(ctx, op, body, data, result)
	return err
}

// Close implements backends.Sandbox.
func (s *Sandbox) Close() error { return s.conn.stream.Close() }

// Renew implements backends.Sandbox.
func (s *Sandbox) Renew(ctx context.Context) error {
	return s.ask(ctx, protocol.OpRenew, nil, nil, nil)
}

var extensions = map[string]string{"python": "py", "bash": "sh", "pwsh": "ps1", "javascript": "js", "node": "js", "typescript": "ts", "ts": "ts", "ruby": "rb", "perl": "pl"}

// Start implements backends.Sandbox.
func (s *Sandbox) Start(ctx context.Context, run Run) error {
	start, err := Describe(s.settings, run)
	if err != nil {
		return err
	}
	_, program := asPythonProgram(s.settings, run)
	return s.start(ctx, start, cmp.Or(program, run.Code))
}

// Expect lets the sandbox prepare for a block that has not been approved yet. It is sent none of the block's code.
func (s *Sandbox) Expect(ctx context.Context, start protocol.Start) error {
	return s.ask(ctx, protocol.OpExpect, start, nil, nil)
}

// Describe says how the guest is to start a block.
func Describe(profile Settings, run Run) (protocol.Start, error) {
	start := protocol.Start{Block: run.Block, Command: profile.Commands[run.Language], Filename: run.Filename, Timeout: run.Timeout, Support: support.BlockFiles(run.Submitter)}
	// Output that waits for the worker counts against the sandbox's memory.
	start.MaxOutput, start.OutputMemory = run.MaxOutput, cmp.Or(profile.Memory, 1<<30)/8
	if start.Command == nil {
		return start, fmt.Errorf("%w: the profile has no command for %q", ErrNotStarted, run.Language)
	}
	if python, _ := asPythonProgram(profile, run); python != "" {
		start.Command, start.Script, start.Imports = []string{python}, protocol.PythonScript, []string{"pytest"}
		return start, nil
	}
	start.Script = "block." + run.Language
	if extension, ok := extensions[run.Language]; ok {
		start.Script = "block." + extension
	}
	if profile.Notebook && run.Language == "python" {
		// Isolated, so that a block's files cannot shadow the modules that talk to the kernel.
		start.Command, start.Cell = []string{start.Command[0], "-I", "-B", "-u", "-c", support.CellClient}, true
	} else {
		start.InWorkspace = code.UsesOwnLocation(run.Language, run.Code)
	}
	if run.Language == "python" && !start.Cell {
		start.Imports = code.LeadingImports(run.Code, profile.Preload)
	}
	return start, nil
}

func (s *Sandbox) start(ctx context.Context, start protocol.Start, source string) (err error) {
	if start.Authority, err = s.settings.Egress.Authority(); err != nil {
		return fmt.Errorf("%w: %w", ErrNotStarted, err)
	}
	err = s.ask(ctx, protocol.OpStart, start, []byte(source), nil)
	if refusal, ok := errors.AsType[*protocol.Error](err); ok {
		return fmt.Errorf("%w: %s", ErrNotStarted, refusal.Message)
	}
	return err
}

// Wait implements backends.Sandbox. It also serves the block's egress.
func (s *Sandbox) Wait(ctx context.Context, block string) (o outcome.Outcome, err error) {
	if len(s.settings.Egress.Reachable()) > 0 {
		defer s.serveEgress(ctx, block)()
	}
	_, err = s.conn.call(ctx, protocol.OpWait, protocol.Block{ID: block}, nil, &o)
	if kind(err) == protocol.NeverStarted {
		err = ErrNotStarted
	}
	return o, err
}

// Tail implements backends.Sandbox.
func (s *Sandbox) Tail(ctx context.Context, block string, from [2]int64) (chunks []outcome.Chunk, err error) {
	err = s.ask(ctx, protocol.OpTail, protocol.Block{ID: block, From: from}, nil, &chunks)
	return chunks, err
}

// Output implements backends.OutputSource.
func (s *Sandbox) Output(ctx context.Context, block string, stream int, from int64) (offset int64, data []byte, err error) {
	request := protocol.Block{ID: block, Stream: stream}
	request.From[stream] = from
	if data, err = s.conn.call(ctx, protocol.OpOutput, request, nil, nil); err != nil || len(data) < 8 {
		return from, nil, err
	}
	return int64(binary.BigEndian.Uint64(data)), data[8:], nil
}

// Kill implements backends.Sandbox.
func (s *Sandbox) Kill(ctx context.Context, block string) error {
	err := s.ask(ctx, protocol.OpKill, protocol.Block{ID: block}, nil, nil)
	if kind(err) == protocol.NeverStarted {
		return nil
	}
	return err
}

func kind(err error) string {
	if refusal, ok := errors.AsType[*protocol.Error](err); ok {
		return refusal.Kind
	}
	return ""
}

// runOwn runs a script of the operator's or of Countersign's, and returns its stdout.
func (s *Sandbox) runOwn(ctx context.Context, name string, command []string, source string) (string, error) {
	// A block's ID cannot hold a colon.
	start := protocol.Start{Block: "own:" + name, Command: command, Script: name, Timeout: s.settings.MaxTimeout}
	if err := s.start(ctx, start, source); err != nil {
		return "", err
	}
	o, err := s.Wait(ctx, start.Block)
	if err != nil {
		return "", err
	}
	stdout, _, both := o.Output.Text()
	switch {
	case o.End == outcome.Halted:
		return "", fmt.Errorf("it tried to %s", o.Attempt)
	case o.End != outcome.Exited:
		return "", fmt.Errorf("it ended %s", o.End)
	case o.ExitCode != 0:
		return "", fmt.Errorf("it exited with %d: %s", o.ExitCode, strings.ToValidUTF8(strings.TrimSpace(both[max(len(both)-300, 0):]), ""))
	}
	return stdout, nil
}
