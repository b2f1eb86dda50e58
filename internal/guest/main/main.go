//go:build linux

// Command main is the guest: the first process of every sandbox.
package main

import (
	"flag"
	"time"

	"github.com/countersign/countersign/internal/guest/agent"
)

func main() {
	lease := flag.Duration("lease", 10*time.Minute, "exit this long after the last renewal")
	flag.Parse()
	agent.Serve(*lease)
}
