package docker

import (
	"archive/tar"
	"context"
	"crypto/sha256"
	_ "embed"
	"fmt"
	"path"
	"strings"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"
	"go.uber.org/zap"

	"github.com/countersign/countersign/internal/sandbox"
)

// An image such as python:3-slim has no bytecode, and under a read-only root Python would compile each module for each
// block. So the image's own Python compiles them once, into a volume that the image's sandboxes can only read. No block's
// code or file is ever in the container that writes it.

const (
	bytecodeMount = "/.countersign/bytecode"
	// bytecodeDir is a folder of its own, since only root may write to a volume's top.
	bytecodeDir    = bytecodeMount + "/files"
	compileTimeout = 30 * time.Minute
)

//go:embed bytecode.py
var bytecodeScript string

func bytecodeVolume(imageID string, readOnly bool) mount.Mount {
	name := fmt.Sprintf("countersign-bytecode-%.12x", sha256.Sum256([]byte(imageID)))
	return mount.Mount{Type: mount.TypeVolume, Source: name, Target: bytecodeMount, ReadOnly: readOnly, VolumeOptions: &mount.VolumeOptions{NoCopy: true}}
}

func (e *Engine) hasBytecodeVolume(imageID string) bool {
	_, has := e.compiled.Load(imageID)
	return has
}

// provideBytecode has a trial sandbox look at its image, and starts to compile what lacks bytecode. Blocks run meanwhile.
// A failure only makes them slower.
func (b *backend) provideBytecode(ctx context.Context, s *sandbox.Sandbox, imageID string) {
	if b.hasBytecodeVolume(imageID) {
		return
	}
	warn := func(err error) {
		if err != nil {
			b.options.Log.Warn("the image's Python modules could not be compiled, so blocks may import them slowly", zap.String("profile", b.profile.Profile), zap.Error(err))
		}
	}
	report, err := s.RunPython(ctx, "bytecode.py", bytecodeScript)
	warn(err)
	var python string
	var folders []string
	for line := range strings.Lines(report) {
		switch kind, name, _ := strings.Cut(strings.TrimSpace(line), " "); kind {
		case "python":
			python = name
		case "folder":
			folders = append(folders, name)
		}
	}
	if len(folders) == 0 {
		return
	}
	if _, started := b.compiled.LoadOrStore(imageID, true); !started {
		// -I and -S keep out all of the image's code but Python's own.
		command := append([]string{python, "-I", "-S", "-c", bytecodeScript, bytecodeDir}, folders...)
		go func() { warn(b.compile(context.WithoutCancel(ctx), imageID, command)) }()
	}
}

// compile runs the command in a container that ends, and is removed, by itself. It passes over what was compiled before.
func (b *backend) compile(ctx context.Context, imageID string, command []string) error {
	ctx, cancel := context.WithTimeout(ctx, compileTimeout)
	defer cancel()
	id, remove := b.reserveTemporaryID(ctx, "compile")
	defer remove()
	config, host := b.lockedDown(imageID, command)
	host.Mounts = []mount.Mount{bytecodeVolume(imageID, false)}
	if err := b.create(ctx, id, "", config, host); err != nil {
		return err
	}
	folder := &tar.Header{Name: path.Base(bytecodeDir), Typeflag: tar.TypeDir, Mode: 0o777}
	if err := b.copyIn(ctx, id, bytecodeMount, func(w *tar.Writer) error { return w.WriteHeader(folder) }); err != nil {
		return err
	}
	ended, failed := b.client.ContainerWait(ctx, b.name(id), container.WaitConditionRemoved)
	if err := b.client.ContainerStart(ctx, b.name(id), container.StartOptions{}); err != nil {
		return err
	}
	select {
	case err := <-failed:
		return err
	case result := <-ended:
		if result.StatusCode != 0 {
			return fmt.Errorf("the compiler exited with %d", result.StatusCode)
		}
		return nil
	}
}
