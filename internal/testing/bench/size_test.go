package bench

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"io"
	"testing"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/internal/client"
	"github.com/countersign/countersign/internal/testing/testenv"
	"github.com/countersign/countersign/signals"
)

// BenchmarkWaiting has for its baseline a second server, on which no block waits.
func BenchmarkWaiting(b *testing.B) {
	full, empty, engine := startServer(b), startServer(b), engine(b)
	containers := func() int {
		all, err := engine.ContainerList(b.Context(), container.ListOptions{All: true})
		require.NoError(b, err)
		return len(all)
	}
	before := containers()
	together(b, *blocks/callers, func(int) error {
		_, err := full.submit(b.Context(), "", trivial)
		return err
	})
	testenv.Eventually(b, "all are listed", func() bool {
		_, pending, err := full.overseer.Inbox(b.Context())
		return err == nil && pending == *blocks/callers*callers
	})
	report(b, float64(containers()-before), "more-containers")
	ours, theirs := interleave(100,
		func(int) time.Duration { return full.approvalToResult("warm", trivial, settle) },
		func(int) time.Duration { return empty.approvalToResult("warm", trivial, settle) })
	compare(b, "p50", ours.milliseconds(50), theirs.milliseconds(50), "ms")
	report(b, full.memory("VmHWM"), "peak-MiB")
	report(b, empty.memory("VmHWM"), "peak-baseline-MiB")
}

// BenchmarkFlat runs many blocks through one server, and compares the last tenth of them with the second.
func BenchmarkFlat(b *testing.B) {
	s, each := startServer(b), *blocks/10/callers
	var times, memory []float64
	for tenth := range 10 {
		times = append(times, timed(0, func() { s.inSessions(each, trivial) }).Seconds()*1000/float64(each*callers))
		memory = append(memory, s.memory("VmRSS"))
		if receipts := (tenth + 1) * each * callers; tenth == 0 || tenth == 9 {
			s.awaitReceipts(1 + receipts)
			report(b, timed(settle, func() { s.cli("audit", "log", "--session", "warm") }).Seconds(), fmt.Sprintf("find-among-%d-s", receipts))
			report(b, timed(settle, func() { s.cli("audit", "verify") }).Seconds(), fmt.Sprintf("verify-%d-s", receipts))
		}
	}
	b.Logf("by tenths, ms per block: %.1f", times)
	b.Logf("by tenths, MiB: %.0f", memory)
	report(b, times[9]/times[1], "time-ratio")
	report(b, memory[9]/memory[1], "memory-ratio")
}

func BenchmarkBulk(b *testing.B) {
	const output, file = 200_000_000, 500_000_000
	s := startServer(b)
	s.inSessions(10, trivial) // so that the memory which any work takes is not counted
	report(b, s.extraMemory(func() {
		block, err := s.submit(b.Context(), "warm", fmt.Sprintf("import os, sys\nfor _ in range(%d): sys.stdout.buffer.write(os.urandom(1_000_000))\n", output/1_000_000))
		require.NoError(b, err)
		require.NoError(b, s.approve(b.Context(), block))
		require.NoError(b, s.result(b.Context(), block.ID))
		contents, err := s.operator.OpenOutput(b.Context(), client.Output{Block: block.ID, Stream: "stdout"})
		require.NoError(b, err)
		defer contents.Close()
		size, err := io.Copy(io.Discard, contents)
		require.NoError(b, err)
		require.EqualValues(b, output, size)
	}), "output-extra-MiB")
	report(b, s.extraMemory(func() {
		_, err := s.operator.PutFile(b.Context(), "warm", "big", file, io.LimitReader(rand.Reader, file))
		require.NoError(b, err)
		contents, _, err := s.operator.GetFile(b.Context(), "warm", "big")
		require.NoError(b, err)
		defer contents.Close()
		size, err := io.Copy(io.Discard, contents)
		require.NoError(b, err)
		require.EqualValues(b, file, size)
	}), "file-extra-MiB")
}

func BenchmarkIdle(b *testing.B) {
	s := startServer(b)
	s.awaitReceipts(1)
	report(b, s.shareOfACore(), "%-of-a-core")
}

// shareOfACore watches the server for a minute.
func (s *server) shareOfACore() float64 {
	before := s.cpu()
	time.Sleep(time.Minute)
	return 100 * (s.cpu() - before).Seconds() / 60
}

// BenchmarkQueued has 1,000 approved blocks wait behind one that runs.
func BenchmarkQueued(b *testing.B) {
	const count = 1000
	s := startServer(b, `profiles.default.timeout = "10m"`)
	running, err := s.submit(b.Context(), "warm", "import time; time.sleep(600)")
	require.NoError(b, cmp.Or(err, s.approve(b.Context(), running)))
	defer s.orchestrator.Cancel(b.Context(), running.ID) //nolint:errcheck // closing the session waits for it
	together(b, count/callers, func(int) error {
		block, err := s.submit(b.Context(), "warm", trivial)
		return cmp.Or(err, s.approve(b.Context(), block))
	})
	testenv.Eventually(b, "all wait", func() bool {
		waiting, _, err := s.overseer.List(b.Context(), client.Filter{Status: signals.Approved}, 2*count)
		return err == nil && len(waiting) == count
	})
	time.Sleep(15 * time.Second) // for Temporal to finish indexing them
	report(b, s.shareOfACore(), "%-of-a-core")
}
