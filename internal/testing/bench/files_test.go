package bench

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/client"
	"github.com/countersign/countersign/internal/testing/testenv"
)

func (s *server) open(session, profile string) {
	owner, err := client.Dial(client.Target{Dir: s.dir, Role: auth.Orchestrator})
	require.NoError(s.b, err)
	defer owner.Close()
	_, err = owner.OpenSession(s.b.Context(), session, profile)
	require.NoError(s.b, err)
}

// awaitSaved returns once a session's latest changes are in its checkpoint.
func (s *server) awaitSaved(session string) {
	_, err := s.operator.Files(s.b.Context(), session)
	require.NoError(s.b, err)
}

// containers lists the sandboxes of the server's host.
func (s *server) containers() []string {
	hosts, err := s.operator.Hosts(s.b.Context())
	require.NoError(s.b, err)
	listed, err := testenv.Docker("", "ps", "--format", `{{.Label "countersign.sandbox"}}`, "--filter", "label=countersign.host="+hosts[0].ID)
	require.NoError(s.b, err)
	return slices.DeleteFunc(strings.Fields(listed), func(name string) bool { return strings.HasPrefix(name, "parser:") })
}

func (s *server) awaitSleep() {
	testenv.Eventually(s.b, "every session is asleep", func() bool { return len(s.containers()) == 0 })
}

func BenchmarkCheckpoint(b *testing.B) {
	s := startServer(b, fmt.Sprintf("profiles.off = { image = %q, checkpoints = false }", testenv.Image(b)))
	s.open("off", "off")
	require.NoError(b, s.run(b.Context(), "off", trivial))
	require.NoError(b, s.run(b.Context(), "full", "for n in range(40_000): open(str(n), 'w').close()"))
	s.awaitSaved("full")
	in := func(session string) func(int) time.Duration {
		return func(int) time.Duration { return s.approvalToResult(session, trivial, settle) }
	}
	on, off := interleave(150, in("warm"), in("off"))
	compare(b, "unchanged", on.milliseconds(50), off.milliseconds(50), "ms")
	full, empty := interleave(20, in("full"), in("warm"))
	compare(b, "40000-files", full.milliseconds(50), empty.milliseconds(50), "ms")
}

func BenchmarkWake(b *testing.B) {
	s := startServer(b, `sandbox_idle = "2s"`)
	require.NoError(b, s.run(b.Context(), "warm", "import os\nfor n in range(1000): open(str(n), 'wb').write(os.urandom(100_000))"))
	after := func(pause time.Duration) func(int) time.Duration {
		return func(int) time.Duration {
			s.awaitSleep()
			if pause > 0 {
				return s.approvalToResult("warm", trivial, pause)
			}
			return timed(0, func() { require.NoError(b, s.run(b.Context(), "warm", trivial)) })
		}
	}
	atOnce, afterReading := interleave(5, after(0), after(3*time.Second))
	awake, _ := interleave(5, func(int) time.Duration {
		return timed(0, func() { require.NoError(b, s.run(b.Context(), "warm", trivial)) })
	}, func(int) time.Duration { return 0 })
	report(b, atOnce.milliseconds(50), "submission-to-result-ms")
	report(b, atOnce.milliseconds(50)-awake.milliseconds(50), "waking-ms")
	report(b, afterReading.milliseconds(50), "approval-after-3s-to-result-ms")
}

func BenchmarkFolder(b *testing.B) {
	s := startServer(b)
	folder := b.TempDir()
	for n := range 10_000 {
		require.NoError(b, os.WriteFile(filepath.Join(folder, strconv.Itoa(n)), bytes.Repeat([]byte(strconv.Itoa(n)+"\n"), 200), 0o600))
	}
	report(b, timed(0, func() {
		require.NoError(b, exec.Command(*executable, "files", "put", "warm", folder, "--data", string(s.dir)).Run())
	}).Seconds(), "10000-files-s")
}

func BenchmarkSleeping(b *testing.B) {
	s := startServer(b, `sandbox_idle = "1s"`)
	var next atomic.Int64
	together(b, 1000/callers, func(int) error { return s.run(b.Context(), fmt.Sprint("s", next.Add(1)), "open('f', 'w').write('x')") })
	s.awaitSleep()
	hosts, err := s.operator.Hosts(b.Context())
	require.NoError(b, err)
	report(b, float64(hosts[0].Sessions), "open-sessions")
	report(b, float64(len(s.containers())), "containers")
}
