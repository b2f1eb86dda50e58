package bench

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/internal/testing/testenv"
)

// reading is how long an overseer takes over a block.
const reading = 2 * time.Second

const (
	pandasSum = `import pandas as pd
print(pd.DataFrame({"sales": range(1000)})["sales"].sum())
`
	barChart = `import matplotlib.pyplot as plt
plt.bar(["north", "south", "east"], [3, 5, 2])
plt.title("Sales")
plt.savefig("sales.png")
`
	standardImports = `import argparse, collections, csv, datetime, json, pathlib, re
print(json.dumps(collections.Counter(re.findall(r"\w", "banana"))))
`
)

// startWorkloadServer returns a server on the image with pandas, once that image has been given its bytecode.
func startWorkloadServer(b *testing.B) *server {
	s := startServerOn(b, *workloadImage)
	testenv.Eventually(b, "only the session has a container", func() bool { return len(s.containers()) == 1 })
	return s
}

// BenchmarkWorkloads times what agents commonly write, from its approval to its result, after an overseer has read it.
func BenchmarkWorkloads(b *testing.B) {
	s, u := startWorkloadServer(b), startUnsafe(b, engine(b), *workloadImage)
	for _, workload := range []struct{ name, code string }{
		{"pandas", pandasSum}, {"chart", barChart}, {"imports", standardImports}, {"print", trivial},
	} {
		// Both sides fill their caches first: the baseline writes bytecode into its container.
		require.NoError(b, s.run(b.Context(), "warm", workload.code))
		require.NoError(b, u.run(b.Context(), workload.code))
		ours, theirs := interleave(15,
			func(int) time.Duration { return s.approvalToResult("warm", workload.code, reading) },
			func(int) time.Duration {
				return timed(2*settle, func() { require.NoError(b, u.run(b.Context(), workload.code)) })
			})
		compare(b, workload.name, ours.milliseconds(50), theirs.milliseconds(50), "ms")
	}
}
