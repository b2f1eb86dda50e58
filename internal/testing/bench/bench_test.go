// Package bench measures Countersign against the unsafe way. "make bench" runs it, and docs/performance.md has the method.
package bench

import (
	"flag"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
)

var (
	executable    = flag.String("countersign", "../../../bin/countersign", "the executable to measure")
	programs      = flag.String("programs", "", "a folder of Python programs (*.py), each of which exits with 0")
	workloadImage = flag.String("workload-image", "countersign-test-current:1", "an image with pandas and matplotlib, and no bytecode for its standard library")
	toolsImage    = flag.String("tools-image", "countersign-test:3", "an image with git")
	blocks        = flag.Int("blocks", 10_000, "how many blocks wait, and how many run, in the two long benchmarks")
)

const (
	trivial = "print(1)\n"
	callers = 8
	// settle keeps what one side leaves to do in the background out of the other's time.
	settle = 100 * time.Millisecond
)

func timed(pause time.Duration, do func()) time.Duration {
	time.Sleep(pause)
	start := time.Now()
	do()
	return time.Since(start)
}

// samples are times, of which each side has its own.
type samples []time.Duration

func (s samples) milliseconds(percentile int) float64 {
	sorted := slices.Sorted(slices.Values(s))
	return sorted[(len(s)*percentile+99)/100-1].Seconds() * 1000
}

// interleave takes one sample from each side in turn.
func interleave(count int, first, second func(i int) time.Duration) (a, b samples) {
	for i := range count {
		a, b = append(a, first(i)), append(b, second(i))
	}
	return a, b
}

// report prints one figure. A benchmark here runs once, so its own time per run means nothing.
func report(b *testing.B, value float64, unit string) {
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(value, unit)
}

func compare(b *testing.B, name string, ours, theirs float64, unit string) {
	report(b, ours, name+"-"+unit)
	report(b, theirs, name+"-baseline-"+unit)
	report(b, ours/theirs, name+"-ratio")
}

// together has each caller do something count times.
func together(b *testing.B, count int, do func(caller int) error) {
	var group errgroup.Group
	for caller := range callers {
		group.Go(func() (err error) {
			for i := 0; i < count && err == nil; i++ {
				err = do(caller)
			}
			return err
		})
	}
	require.NoError(b, group.Wait())
}
