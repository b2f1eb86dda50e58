// Command backend runs a Countersign worker with one added backend, named "folder". Each sandbox is a folder, and each
// block is a Python process on this host, so nothing is isolated. It needs Linux.
//
// The worker reads the cluster's address from TEMPORAL_ADDRESS, and this from countersign.toml in its data directory:
//
//	allow_unsandboxed = true
//
//	[profiles.host]
//	backend = "folder"
//	options = { python = "python3" }
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/countersign/countersign/backends"
	"github.com/countersign/countersign/worker"
)

func main() {
	// The definition has no Guarantees, since this backend can keep none.
	config := worker.Config{Backends: []backends.Definition{{Name: "folder", New: newBackend}}, Version: "folder-example"}
	flag.StringVar(&config.DataDir, "data", "", "the worker's data directory")
	flag.StringVar(&config.KeysFile, "keys", "", `the file that holds what "countersign key public" prints on the server`)
	flag.StringVar(&config.Listen, "listen", "", "where the server connects for files and live output (default 127.0.0.1:8250)")
	flag.BoolVar(&config.AllowUnsandboxed, "allow-unsandboxed", false, "allow profiles that run code on this host")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := worker.Run(ctx, config); err != nil {
		fmt.Fprintln(os.Stderr, "countersign:", err)
		os.Exit(1)
	}
}
