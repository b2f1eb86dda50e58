package bench

import (
	"bufio"
	"context"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"

	"github.com/countersign/countersign/internal/temporal"

	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/client"
	"github.com/countersign/countersign/internal/datadir"
	"github.com/countersign/countersign/internal/testing/testenv"
	"github.com/countersign/countersign/signals"
	"github.com/countersign/countersign/starter"
)

// server is "countersign serve" with its defaults, but for the image and a higher max_pending.
type server struct {
	b       *testing.B
	dir     datadir.Dir
	process *exec.Cmd

	orchestrator       *starter.Client
	overseer, operator *client.Client
	// door is the overseer's, as Temporal's own tools have it.
	door temporal.Caller
}

func newServer(b *testing.B, image string, more ...string) *server {
	s := &server{b: b, dir: datadir.Dir(b.TempDir())}
	require.NoError(b, s.dir.Create())
	settings := fmt.Sprintf("max_pending = 20000\ndocker.host = %q\nprofiles.default.image = %q\n", engine(b).DaemonHost(), image)
	require.NoError(b, os.WriteFile(s.dir.Path("countersign.toml"), []byte(settings+strings.Join(more, "\n")), 0o600))
	b.Cleanup(s.stop)
	return s
}

// startServer returns a server that has run its first block, in the session "warm".
func startServer(b *testing.B, moreSettings ...string) *server {
	return startServerOn(b, testenv.Image(b), moreSettings...)
}

func startServerOn(b *testing.B, image string, moreSettings ...string) *server {
	s := newServer(b, image, moreSettings...)
	s.start()
	s.connect()
	require.NoError(b, s.run(b.Context(), "warm", trivial))
	return s
}

// start returns once the server logs that it is ready.
func (s *server) start() {
	s.process = exec.Command(*executable, "serve", "--listen", "127.0.0.1:0", "--temporal-listen", "127.0.0.1:0")
	s.process.Env = append(os.Environ(), "COUNTERSIGN_DATA="+string(s.dir), "COUNTERSIGN_CONFIG=", "COUNTERSIGN_IMAGE=")
	log, err := s.process.StderrPipe()
	require.NoError(s.b, err)
	require.NoError(s.b, s.process.Start(), "`make bench` builds the executable")
	lines, said := bufio.NewScanner(log), ""
	for lines.Buffer(nil, 1<<20); !strings.Contains(said, `"ready"`); said += lines.Text() + "\n" {
		require.True(s.b, lines.Scan(), said)
	}
	go func() {
		for lines.Scan() {
			if line := lines.Text(); !strings.Contains(line, `"level":"info"`) {
				fmt.Fprintf(os.Stderr, "serve: %.300s\n", line)
			}
		}
	}()
}

func (s *server) connect() {
	dial := func(role auth.Role) *client.Client {
		c, err := client.Dial(client.Target{Dir: s.dir, Role: role})
		require.NoError(s.b, err)
		s.b.Cleanup(func() { c.Close() })
		return c
	}
	s.b.Setenv("COUNTERSIGN_ADDRESS", "")
	s.b.Setenv("COUNTERSIGN_TOKEN", "")
	orchestrator, err := starter.Dial(starter.Options{DataDir: string(s.dir)})
	require.NoError(s.b, err)
	s.orchestrator, s.overseer, s.operator = orchestrator, dial(auth.Overseer), dial(auth.Operator)
	found, err := client.Find(client.Target{Dir: s.dir, Role: auth.Overseer})
	require.NoError(s.b, err)
	conn, err := grpc.NewClient("passthrough:///"+found.URL.Host, grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithUnaryInterceptor(func(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
			return invoke(metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+found.Token), method, request, reply, conn, options...)
		}))
	require.NoError(s.b, err)
	s.b.Cleanup(func() { conn.Close() })
	s.door = temporal.Through(conn)
	// An open session's container would outlive the server, until its lease ran out.
	s.b.Cleanup(func() {
		sessions, _ := s.operator.Sessions(context.Background(), false, 100)
		for _, session := range sessions {
			_, _ = s.operator.CloseSession(context.Background(), session.Name)
		}
		orchestrator.Close()
	})
}

func (s *server) stop() {
	if s.process != nil && s.process.Process != nil {
		_ = s.process.Process.Signal(syscall.SIGTERM)
		_, s.process = s.process.Wait(), nil
	}
}

func (s *server) submit(ctx context.Context, session, code string) (signals.Block, error) {
	return s.submitCode(ctx, session, starter.Code{Language: "python", Code: code})
}

func (s *server) submitCode(ctx context.Context, session string, code starter.Code) (signals.Block, error) {
	blocks, err := s.orchestrator.Submit(ctx, starter.Request{Session: session, Blocks: []starter.Code{code}})
	if err != nil {
		return signals.Block{}, err
	} else if b := blocks[0]; b.Status != signals.Pending {
		return b, fmt.Errorf("the block is %s: %s", b.Status, b.Reason)
	}
	return blocks[0], nil
}

// result waits for a block, which must succeed.
func (s *server) result(ctx context.Context, id string) error {
	b, err := s.orchestrator.Wait(ctx, id)
	if err == nil && b.Status != signals.Succeeded {
		err = fmt.Errorf("the block is %s: %s: %.500s", b.Status, b.Reason, b.Output)
	}
	return err
}

func (s *server) approve(ctx context.Context, b signals.Block) error {
	return s.door.Signal(ctx, temporal.Latest(b.ID), signals.Approve, signals.Decision{Digest: b.Digest})
}

// run takes a block from its submission to its result, with an overseer who takes no time.
func (s *server) run(ctx context.Context, session, code string) error {
	b, err := s.submit(ctx, session, code)
	if err != nil {
		return err
	} else if err := s.approve(ctx, b); err != nil {
		return err
	}
	return s.result(ctx, b.ID)
}

// approvalToResult times a block that its orchestrator is waiting for, and that is approved after a pause.
func (s *server) approvalToResult(session, code string, pause time.Duration) time.Duration {
	return s.approvalToResultOf(session, starter.Code{Language: "python", Code: code}, pause)
}

func (s *server) approvalToResultOf(session string, code starter.Code, pause time.Duration) time.Duration {
	b, err := s.submitCode(s.b.Context(), session, code)
	require.NoError(s.b, err)
	ended := make(chan error, 1)
	go func() { ended <- s.result(s.b.Context(), b.ID) }()
	return timed(pause, func() {
		require.NoError(s.b, s.approve(s.b.Context(), b))
		require.NoError(s.b, <-ended)
	})
}

// proc is the path of one of the files in which Linux describes the server.
func (s *server) proc(name string) string {
	return fmt.Sprintf("/proc/%d/%s", s.process.Process.Pid, name)
}

func (s *server) read(name string) string {
	data, err := os.ReadFile(s.proc(name))
	if err != nil {
		s.b.Skip("memory and CPU are read from Linux's /proc")
	}
	return string(data)
}

// memory returns VmRSS, or its peak VmHWM, in MiB.
func (s *server) memory(field string) float64 {
	_, rest, _ := strings.Cut(s.read("status"), field+":")
	kib, err := strconv.ParseFloat(strings.Fields(rest)[0], 64)
	require.NoError(s.b, err)
	return kib / 1024
}

// extraMemory returns how far the server's memory rises, in MiB, while something is done.
func (s *server) extraMemory(do func()) float64 {
	before := s.memory("VmRSS")
	require.NoError(s.b, os.WriteFile(s.proc("clear_refs"), []byte("5"), 0)) // resets the peak
	do()
	return max(s.memory("VmHWM")-before, 0)
}

// cpu returns the processor time that the server has used.
func (s *server) cpu() (used time.Duration) {
	_, rest, _ := strings.Cut(s.read("stat"), ") ")
	for _, field := range strings.Fields(rest)[11:13] {
		ticks, err := strconv.Atoi(field)
		require.NoError(s.b, err)
		used += time.Duration(ticks) * 10 * time.Millisecond
	}
	return used
}

// awaitReceipts returns once so many blocks have their receipts, which is the last work that a block makes.
func (s *server) awaitReceipts(count int) {
	testenv.Eventually(s.b, "each block has a receipt", func() bool {
		usage, err := client.Fetch[struct{ Agents []signals.AgentUsage }](s.b.Context(), s.operator, http.MethodGet, "/v1/usage", nil)
		require.NoError(s.b, err)
		return len(usage.Agents) > 0 && usage.Agents[0].Blocks[signals.Succeeded] == count
	})
}
