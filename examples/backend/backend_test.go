package main

import (
	"runtime"
	"testing"

	"github.com/countersign/countersign/backends"
	"github.com/countersign/countersign/backends/backendtest"
)

func TestBackend(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("the folder backend needs Linux")
	}
	backend, err := newBackend(backends.Settings{Dir: t.TempDir()})
	if err != nil {
		t.Fatal(err)
	}
	backendtest.Run(t, backend)
	backendtest.RunOptional(t, backend)
}
