package docker

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	cerrdefs "github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/image"
	"github.com/docker/docker/pkg/stdcopy"

	"github.com/countersign/countersign/backends"
	"github.com/countersign/countersign/internal/awake"
	"github.com/countersign/countersign/internal/guest/protocol"
	"github.com/countersign/countersign/internal/sandbox"
	"github.com/countersign/countersign/internal/tree"
)

type backend struct {
	*Engine
	profile sandbox.Container

	mu sync.Mutex
	// probed is what a trial sandbox found in the image that the profile's tag last named.
	probed backends.Image
	// mountProblems is what that trial found wrong with the profile's mounts.
	mountProblems []string
	// packages is nil until someone asks.
	packages []string
}

// Backend returns the backend for one profile.
func (e *Engine) Backend(profile sandbox.Container) backends.Backend {
	return &backend{Engine: e, profile: profile}
}

// Resolve starts one trial sandbox for each new image, so that whatever would
// stop a block shows before anyone is asked to approve it.
func (b *backend) Resolve(ctx context.Context) (backends.Image, error) {
	info, err := b.sandboxImage(ctx)
	if err != nil {
		return backends.Image{}, err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.probed.ID == info.ID {
		return b.probed, nil
	}
	engine, err := b.readAbilities(ctx)
	if err := cmp.Or(err, engine.check()); err != nil {
		return backends.Image{}, err
	}
	err = b.trial(ctx, info.ID, func(s *sandbox.Sandbox, languages []string) (err error) {
		if b.mountProblems, err = b.tryFolders(ctx, s, engine); err != nil {
			return err
		}
		var packages []string
		if b.profile.Notebook {
			if packages, err = s.Packages(ctx); err != nil {
				return err
			} else if !slices.ContainsFunc(packages, func(p string) bool { return strings.HasPrefix(p, "ipykernel==") }) {
				return fmt.Errorf("a notebook profile needs ipykernel, which the image %s lacks: add packages = [\"ipykernel\"] to the profile, and run `countersign profiles build`", b.profile.Image)
			}
		}
		if slices.Contains(languages, "python") {
			b.provideBytecode(ctx, s, info.ID)
		}
		b.probed, b.packages = backends.Image{ID: info.ID, Contents: contentsHash(info), Languages: languages, Workspace: workspaceDir}, packages
		return nil
	})
	return b.probed, engine.explainTrial(err, b.profile.Image, info.Architecture)
}

func (b *backend) sandboxImage(ctx context.Context) (image.InspectResponse, error) {
	if len(b.profile.Requirements) == 0 {
		return b.ensureImage(ctx, b.profile.Image)
	}
	// It is never pulled, since anyone could publish an image of that name.
	info, err := b.inspectImage(ctx, b.profile.Image)
	if cerrdefs.IsNotFound(err) {
		err = fmt.Errorf("the image with the profile's packages has not been built: run `countersign profiles build %s`", b.profile.Profile)
	}
	return info, err
}

func (b *backend) Packages(ctx context.Context) ([]string, error) {
	image, err := b.Resolve(ctx)
	if err != nil || !slices.Contains(image.Languages, "python") {
		return nil, err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.packages == nil {
		err = b.trial(ctx, image.ID, func(s *sandbox.Sandbox, _ []string) (err error) {
			b.packages, err = s.Packages(ctx)
			return err
		})
	}
	return b.packages, err
}

func (b *backend) trial(ctx context.Context, imageID string, use func(*sandbox.Sandbox, []string) error) error {
	id, remove := b.reserveTemporaryID(ctx, "trial")
	spec := backends.Spec{ID: id, ImageID: imageID}
	if b.profile.WorkDir != "" {
		spec.WorkDir = filepath.Join(b.profile.WorkDir, ".trial-"+rand.Text()) // no session's name starts with a dot
		defer os.RemoveAll(spec.WorkDir)
	}
	defer remove()
	s, languages, err := b.start(ctx, spec)
	if err != nil {
		return err
	}
	defer s.Close()
	return use(s, languages)
}

func (b *backend) Create(ctx context.Context, spec backends.Spec) (backends.Sandbox, error) {
	s, _, err := b.start(ctx, spec)
	if err != nil {
		return nil, err
	}
	if err := s.Init(ctx); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (b *backend) start(ctx context.Context, spec backends.Spec) (*sandbox.Sandbox, []string, error) {
	info, err := b.inspectImage(ctx, spec.ImageID)
	if cerrdefs.IsNotFound(err) {
		return nil, nil, fmt.Errorf("%w: %w", backends.ErrImageGone, err)
	} else if err != nil {
		return nil, nil, err
	}
	if err := b.checkMounts(); err != nil {
		return nil, nil, err
	}
	if err := makeWorkDir(spec.WorkDir); err != nil {
		return nil, nil, err
	}
	began := time.Now()
	stream, err := b.launch(ctx, spec, info)
	// Neither case is an unavailable backend, and no code has been sent: a
	// crash left a container of this name, or the guest's volume was pruned.
	if cerrdefs.IsConflict(err) || err != nil && b.reinstalledGuest(ctx, spec.ImageID, info.Architecture, began) {
		if err = b.Remove(ctx, spec.ID); err == nil {
			stream, err = b.launch(ctx, spec, info)
		}
	}
	if err != nil {
		return nil, nil, err
	}
	s, err := sandbox.Connect(ctx, stream, b.profile.Settings)
	if err != nil {
		return nil, nil, err
	}
	languages, err := s.SetUp(ctx, b.guestSetup(spec, info))
	if err != nil {
		s.Close()
		return nil, nil, fmt.Errorf("set up the sandbox: %w", err)
	}
	return s, languages, nil
}

// launch creates and starts a sandbox's container.
func (b *backend) launch(ctx context.Context, spec backends.Spec, info image.InspectResponse) (io.ReadWriteCloser, error) {
	volume, err := b.guestVolume(ctx, spec.ImageID, info.Architecture)
	if err != nil {
		return nil, err
	}
	// The engine carries on with a request that is abandoned, and a removal could then come too early.
	ctx, cancel := awake.WithTimeout(context.WithoutCancel(ctx), engineTimeout)
	defer cancel()
	engine, err := b.abilities(ctx)
	if err != nil {
		return nil, err
	}
	config, host := b.containerConfig(spec, volume, b.imageVolumes(spec, info), engine)
	if err := b.create(ctx, spec.ID, spec.Session, config, host); err != nil {
		return nil, b.wrapError("create the container", err)
	}
	if b.profile.OnDisk {
		removeHelper, err := b.handOverVolumes(ctx, spec)
		var removing sync.WaitGroup
		removing.Go(removeHelper)
		defer removing.Wait()
		if err != nil {
			return nil, b.wrapError("prepare the container's volumes", err)
		}
	}
	return b.startAttached(ctx, spec.ID)
}

// startAttached starts a container. It attaches first, so as to hear why one ends at once.
func (b *backend) startAttached(ctx context.Context, id string) (io.ReadWriteCloser, error) {
	stream, err := b.attachTo(ctx, id)
	if err != nil {
		return nil, err
	} else if err := b.client.ContainerStart(ctx, b.name(id), container.StartOptions{}); err != nil {
		stream.Close()
		return nil, b.wrapError("start the container", err)
	}
	return stream, nil
}

func (b *backend) Attach(ctx context.Context, spec backends.Spec) (backends.Sandbox, error) {
	ctx, cancel := awake.WithTimeout(ctx, engineTimeout)
	defer cancel()
	var err error
	// The engine may still call a container running just after it has died, so a failure is looked into again.
	for try := range 2 {
		info, inspectErr := b.client.ContainerInspect(ctx, b.name(spec.ID))
		if cerrdefs.IsNotFound(inspectErr) || inspectErr == nil && !info.State.Running {
			return nil, backends.ErrLost
		} else if inspectErr != nil {
			return nil, b.wrapError("inspect the container", inspectErr)
		} else if info.Config.Labels[labelProtocol] != protocol.Version {
			return nil, sandbox.ErrOtherRelease
		}
		if try > 0 && errors.Is(err, sandbox.ErrNoAnswer) {
			break
		}
		var s *sandbox.Sandbox
		if s, err = b.connect(ctx, spec.ID); err == nil {
			return s, nil
		}
	}
	// The engine has just said that the container runs. If it still answers, only the sandbox is at fault.
	if _, pingErr := b.client.Ping(ctx); pingErr == nil {
		return nil, fmt.Errorf("%w: %w", backends.ErrUnresponsive, err)
	}
	return nil, err
}

func (b *backend) connect(ctx context.Context, id string) (*sandbox.Sandbox, error) {
	stream, err := b.attachTo(ctx, id)
	if err != nil {
		return nil, err
	}
	return sandbox.Connect(ctx, stream, b.profile.Settings)
}

func (b *backend) attachTo(ctx context.Context, id string) (io.ReadWriteCloser, error) {
	attached, err := b.client.ContainerAttach(ctx, b.name(id), container.AttachOptions{Stream: true, Stdin: true, Stdout: true, Stderr: true})
	if err != nil {
		return nil, b.wrapError("attach to the container", err)
	}
	stdout := tree.Pipe(func(w io.Writer) error {
		var stderr sandbox.Stderr
		_, err := stdcopy.StdCopy(w, &stderr, attached.Reader)
		if len(stderr) > 0 {
			return stderr
		}
		return err
	})
	return stdio{stdout, attached.Conn}, nil
}

// stdio is a container's standard input and output.
type stdio struct {
	io.Reader
	io.WriteCloser
}
