package bench

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// BenchmarkTenfold does the same work at a usual size and at ten times that. BenchmarkFlat does so for receipts.
func BenchmarkTenfold(b *testing.B) {
	s := startServer(b, `profiles.default.max_output = "2GiB"`, `profiles.default.timeout = "10m"`)
	// First, since the sessions below leave a larger heap, which the collector lets grow in proportion.
	for _, megabytes := range []int{100, 1000} {
		report(b, s.extraMemory(func() {
			took := s.approvalToResult("warm", fmt.Sprintf("for _ in range(%d): print('x' * 999_999)", megabytes), settle)
			report(b, took.Seconds(), fmt.Sprintf("output-%dMB-s", megabytes))
		}), fmt.Sprintf("output-%dMB-extra-MiB", megabytes))
	}
	edits := 0
	edit := func() string {
		edits++
		return fmt.Sprintf("open('edited', 'w').write('%d')", edits)
	}
	editAndUndo := func(session string) {
		s.awaitSaved(session)
		edited, undone := interleave(5, func(int) time.Duration { return s.approvalToResult(session, edit(), time.Second) }, func(int) time.Duration {
			require.NoError(b, s.run(b.Context(), session, edit()))
			steps, err := s.operator.Log(b.Context(), session, false)
			require.NoError(b, err)
			return timed(settle, func() { s.cli("undo", steps[len(steps)-1].Block) })
		})
		report(b, edited.milliseconds(50), session+"-edit-ms")
		report(b, undone.milliseconds(50), session+"-undo-ms")
	}
	for _, times := range []int{1, 10} {
		files, steps := fmt.Sprint("files-", 10_000*times), fmt.Sprint("steps-", 100*times)
		require.NoError(b, s.run(b.Context(), files, fmt.Sprintf(`import os
for n in range(%d):
    os.makedirs(str(n // 100), exist_ok=True)
    open(f"{n // 100}/{n}", "w").write(str(n))`, 10_000*times)))
		editAndUndo(files)
		for range 100 * times {
			require.NoError(b, s.run(b.Context(), steps, edit()))
		}
		editAndUndo(steps)
	}
}
