package docker

import (
	"archive/tar"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"

	"github.com/countersign/countersign/internal/sandbox"
)

const (
	guestDir  = "/.countersign/bin"
	guestPath = guestDir + "/guest"
)

// guestVolume returns the volume that holds the guest for an image's
// architecture. The guest travels through the API, so the engine may be remote.
func (e *Engine) guestVolume(ctx context.Context, imageID, arch string) (string, error) {
	e.guestMu.Lock()
	defer e.guestMu.Unlock()
	if name, ok := e.guests[arch]; ok {
		return name, nil
	}
	path, err := sandbox.Guest(ctx, arch, e.options.CacheDir)
	if err != nil {
		return "", err
	}
	binary, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	name := fmt.Sprintf("countersign-guest-%.12x", sha256.Sum256(binary))
	if err := e.install(ctx, name, imageID, binary); err != nil {
		return "", e.wrapError("put the guest in a volume", err)
	}
	e.guests[arch] = name
	return name, nil
}

// reinstalledGuest installs the guest again if its volume was pruned, and reports whether the guest has been installed
// since the given time.
func (e *Engine) reinstalledGuest(ctx context.Context, imageID, arch string, since time.Time) bool {
	e.guestMu.Lock()
	delete(e.guests, arch)
	e.guestMu.Unlock()
	if _, err := e.guestVolume(ctx, imageID, arch); err != nil {
		return false
	}
	e.guestMu.Lock()
	defer e.guestMu.Unlock()
	return e.installedAt.After(since)
}

// install fills the volume through a container that is never started.
func (e *Engine) install(ctx context.Context, volume, imageID string, binary []byte) error {
	ctx, cancel := context.WithTimeout(ctx, engineTimeout)
	defer cancel()
	id, remove := e.reserveTemporaryID(ctx, "install")
	defer remove()
	err := e.create(ctx, id, "", &container.Config{Image: imageID, Entrypoint: []string{guestPath}},
		&container.HostConfig{NetworkMode: "none", Mounts: []mount.Mount{guestMount(volume, false)}})
	if err != nil {
		return err
	}
	if _, err := e.client.ContainerStatPath(ctx, e.name(id), guestPath); err == nil {
		return nil
	}
	e.installedAt = time.Now()
	// The symbolic link is written last, so that another worker never starts a partly copied guest.
	return e.copyIn(ctx, id, guestDir, func(w *tar.Writer) error {
		file := "guest-" + rand.Text()
		err := w.WriteHeader(&tar.Header{Name: file, Mode: 0o555, Size: int64(len(binary))})
		if err == nil {
			_, err = w.Write(binary)
		}
		return errors.Join(err, w.WriteHeader(&tar.Header{Name: "guest", Typeflag: tar.TypeSymlink, Linkname: file}))
	})
}

// guestMount sets NoCopy, or an image could fill an empty volume with a guest of its own.
func guestMount(volume string, readOnly bool) mount.Mount {
	return mount.Mount{Type: mount.TypeVolume, Source: volume, Target: guestDir, ReadOnly: readOnly, VolumeOptions: &mount.VolumeOptions{NoCopy: true}}
}
