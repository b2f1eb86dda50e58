package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/internal/code"
	"github.com/countersign/countersign/internal/testing/testenv"
	"github.com/countersign/countersign/signals"
	"github.com/countersign/countersign/starter"
)

// warm compares the two sides on programs that run in a container that is already there.
func warm(b *testing.B, count int, code func(i int) string) {
	s, u := startServer(b), startUnsafe(b, engine(b), testenv.Image(b))
	require.NoError(b, u.run(b.Context(), trivial))
	ours, theirs := interleave(count,
		func(i int) time.Duration { return s.approvalToResult("warm", code(i), settle) },
		func(i int) time.Duration {
			return timed(settle, func() { require.NoError(b, u.run(b.Context(), code(i))) })
		})
	compare(b, "p50", ours.milliseconds(50), theirs.milliseconds(50), "ms")
	compare(b, "p99", ours.milliseconds(99), theirs.milliseconds(99), "ms")
}

func BenchmarkWarm(b *testing.B) { warm(b, 300, func(int) string { return trivial }) }

func BenchmarkPrograms(b *testing.B) {
	if *programs == "" {
		b.Skip("name a folder of Python programs: make bench PROGRAMS=DIR")
	}
	entries, err := os.ReadDir(*programs)
	require.NoError(b, err)
	var codes []string
	for _, entry := range entries {
		if !entry.IsDir() && strings.EqualFold(filepath.Ext(entry.Name()), ".py") && entry.Name()[0] != '.' {
			code, err := code.ReadFile(filepath.Join(*programs, entry.Name()), signals.MaxCode)
			require.NoError(b, err)
			codes = append(codes, code)
		}
	}
	require.NotEmpty(b, codes, "%s has no *.py file", *programs)
	warm(b, len(codes), func(i int) string { return codes[i] })
	report(b, float64(len(codes)), "programs")
}

// cold compares a block that waits for its approval and has no sandbox with a baseline that must make its container.
func cold(b *testing.B, ours func(i int) time.Duration) {
	const removal = 500 * time.Millisecond
	engine := engine(b)
	times, theirs := interleave(15, ours, func(int) time.Duration {
		var u *unsafe
		defer func() { u.remove() }()
		return timed(removal, func() {
			u = startUnsafe(b, engine, testenv.Image(b))
			require.NoError(b, u.run(b.Context(), trivial))
		})
	})
	compare(b, "p50", times.milliseconds(50), theirs.milliseconds(50), "ms")
}

func BenchmarkCold(b *testing.B) {
	b.Run("NoSession", func(b *testing.B) {
		s := startServer(b)
		cold(b, func(int) time.Duration { return s.approvalToResult("", trivial, reading) })
	})
	b.Run("SleepingSession", func(b *testing.B) {
		s := startServer(b, `sandbox_idle = "3s"`)
		cold(b, func(int) time.Duration {
			s.awaitSleep()
			return s.approvalToResult("warm", trivial, reading)
		})
	})
}

// inSessions has each caller take so many blocks from submission to result, in a session of its own.
func (s *server) inSessions(count int, code string) {
	together(s.b, count, func(caller int) error { return s.run(s.b.Context(), "s"+strconv.Itoa(caller), code) })
}

func BenchmarkThroughput(b *testing.B) {
	b.Run("Print", func(b *testing.B) { throughput(b, startServer(b), testenv.Image(b), trivial, 30) })
	b.Run("Pandas", func(b *testing.B) { throughput(b, startWorkloadServer(b), *workloadImage, pandasSum, 4) })
}

func throughput(b *testing.B, s *server, image, code string, each int) {
	const rounds = 3
	engine := engine(b)
	var containers [callers]*unsafe
	for i := range containers {
		containers[i] = startUnsafe(b, engine, image)
		require.NoError(b, containers[i].run(b.Context(), code))
	}
	s.inSessions(1, code)
	before := s.cpu()
	ours, theirs := interleave(rounds,
		func(round int) time.Duration {
			defer s.awaitReceipts(1 + callers + (round+1)*callers*each)
			return timed(settle, func() { s.inSessions(each, code) })
		},
		func(int) time.Duration {
			return timed(settle, func() {
				together(b, each, func(caller int) error { return containers[caller].run(b.Context(), code) })
			})
		})
	compare(b, "rate", float64(callers*each*1000)/ours.milliseconds(50), float64(callers*each*1000)/theirs.milliseconds(50), "blocks/s")
	report(b, (s.cpu()-before).Seconds()*1000/float64(rounds*callers*each), "serve-cpu-ms/block")
}

func BenchmarkStartAndClose(b *testing.B) {
	first, again := interleave(5,
		func(int) time.Duration {
			s := newServer(b, testenv.Image(b))
			defer s.stop()
			return timed(settle, s.start)
		},
		func(int) time.Duration {
			s := newServer(b, testenv.Image(b))
			defer s.stop()
			s.start()
			s.stop()
			return timed(settle, s.start)
		})
	report(b, first.milliseconds(50), "first-start-ms")
	report(b, again.milliseconds(50), "later-start-ms")

	s := startServer(b)
	var closes samples
	for i := range 10 {
		name := "s" + strconv.Itoa(i)
		require.NoError(b, s.run(b.Context(), name, trivial))
		closes = append(closes, timed(settle, func() {
			_, err := s.orchestrator.CloseSession(b.Context(), name)
			require.NoError(b, err)
		}))
	}
	report(b, closes.milliseconds(50), "close-ms")
}

// BenchmarkEffects submits 400 lines of Python, and the same in a language whose code is not analysed. No two blocks are alike.
func BenchmarkEffects(b *testing.B) {
	s := startServer(b, `profiles.default.languages = { unread = ["python"] }`)
	submit := func(language string) func(int) time.Duration {
		return func(i int) time.Duration {
			code := "import json, os\nimport pandas as pd\n"
			for n := range 40 {
				code += fmt.Sprintf(`def step%d(folder):
    source = os.path.join(folder, "in-%d.csv")
    table = pd.read_csv(source)
    for column in ["a", "b"]:
        table[column] = table[column].fillna(0) * %[1]d
    with open(f"{folder}/out-%[1]d.json", "w") as out:
        json.dump({"rows": len(table)}, out)
    return table

print(step%[1]d("data").describe())
`, n, i)
			}
			var block signals.Block
			took := timed(settle, func() {
				var err error
				block, err = s.submitCode(b.Context(), "warm", starter.Code{Language: language, Code: code})
				require.NoError(b, err)
			})
			require.Equal(b, language == "python", len(block.Effects) >= 40, "%v", block.Effects)
			require.NoError(b, s.overseer.Cancel(b.Context(), block.ID))
			return took
		}
	}
	analysed, unread := interleave(30, submit("python"), submit("unread"))
	report(b, analysed.milliseconds(50)-unread.milliseconds(50), "effects-extra-ms")
}
