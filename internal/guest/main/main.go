//go:build linux

// Command main is the guest: the first process of every sandbox.
package main

import (
	"flag"
	"os"
	"slices"
	"time"

	"github.com/countersign/countersign/internal/guest/agent"
)

func main() {
	if slices.Contains(os.Args, agent.SelfTestArgument) {
		agent.MakeTestCalls()
		return
	}
	lease := flag.Duration("lease", 10*time.Minute, "exit this long after the last renewal")
	flag.Parse()
	agent.Serve(*lease)
}
