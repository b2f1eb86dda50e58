//go:build linux

package agent

import (
	"bytes"
	"os"
	"regexp"
	"strconv"
	"syscall"

	"github.com/countersign/countersign/internal/outcome"
)

// reap is wait4 for any child.
func (p *processes) reap(status *syscall.WaitStatus, options int) (int, error) {
	var used syscall.Rusage
	pid, err := syscall.Wait4(-1, status, options, &used)
	p.largest.Store(max(p.largest.Load(), used.Maxrss<<10))
	return pid, err
}

var peakResident = regexp.MustCompile(`VmHWM:\s*(\d+) kB`)

// usage returns the processor time of all the processes that have ended, and the largest of them since it was last called.
// With living, it also counts those that have not, as a notebook's kernel.
func (p *processes) usage(living bool) outcome.Usage {
	var ended syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_CHILDREN, &ended) // it cannot fail
	used := outcome.Usage{CPUSeconds: float64(ended.Utime.Nano()+ended.Stime.Nano()) / 1e9, PeakMemory: p.largest.Swap(0)}
	if !living {
		return used
	}
	for _, d := range descendants() {
		folder := "/proc/" + strconv.Itoa(d.pid)
		stat, _ := os.ReadFile(folder + "/stat")
		if fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:]); len(fields) >= 15 {
			for _, field := range fields[11:15] { // its own time and its children's, in hundredths of a second
				ticks, _ := strconv.Atoi(string(field))
				used.CPUSeconds += float64(ticks) / 100
			}
		}
		status, _ := os.ReadFile(folder + "/status")
		if match := peakResident.FindSubmatch(status); match != nil {
			kib, _ := strconv.ParseInt(string(match[1]), 10, 64)
			used.PeakMemory = max(used.PeakMemory, kib<<10)
		}
		_ = os.WriteFile(folder+"/clear_refs", []byte("5"), 0) // which starts its peak afresh, where that is allowed
	}
	return used
}
