// Package docker runs blocks in locked-down containers, each with the guest as its first process.
package docker

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"sync"
	"sync/atomic"
	"time"

	cerrdefs "github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/filters"
	"github.com/docker/docker/client"
	"go.uber.org/zap"

	"github.com/countersign/countersign/internal/awake"
	"github.com/countersign/countersign/internal/guest/protocol"
)

// The labels on every container.
const (
	labelHost     = "countersign.host"
	labelSession  = "countersign.session"
	labelSandbox  = "countersign.sandbox"
	labelProtocol = "countersign.protocol"
)

// engineTimeout bounds one exchange with the engine, a pull aside.
const engineTimeout = time.Minute

// Options configures an [Engine].
type Options struct {
	// Address is the engine's. Empty means the one that the docker command would use.
	Address string
	// HostID labels this worker's containers, so that it removes no one else's.
	HostID string
	// DataDir is the worker's data directory, which no mount may expose.
	DataDir string
	// SecretFiles hold the worker's credentials, which no mount may expose either.
	SecretFiles []string
	// CacheDir keeps the guest, if it has to be built.
	CacheDir string
	// Lease is how long a container outlives its last renewal.
	Lease time.Duration
	Log   *zap.Logger
}

// Engine is one Docker engine, shared by the profiles that use it.
type Engine struct {
	options Options
	client  *client.Client
	// missing is why the engine could not even be located. The client then fails every request, and connects to nothing.
	missing error

	// secretFiles replaces that of the options.
	secretFiles atomic.Pointer[[]string]

	// known is what the engine last said of itself.
	known atomic.Pointer[abilities]

	// transient holds the IDs of the engine's own short-lived containers, which List hides.
	transient sync.Map

	// compiled holds the IDs of the images that lack bytecode, and so have a volume of it.
	compiled sync.Map

	guestMu sync.Mutex
	// guests maps an architecture to the volume that holds its guest.
	guests map[string]string
	// installedAt is when a volume was last found to lack its guest.
	installedAt time.Time
}

// NewEngine locates the engine. It does not connect, and reports any problem on first use.
func NewEngine(options Options) *Engine {
	e := &Engine{options: options, guests: map[string]string{}}
	e.client, e.missing = newClient(options.Address)
	if e.missing != nil {
		e.client, _ = client.NewClientWithOpts(client.WithDialContext(func(context.Context, string, string) (net.Conn, error) { return nil, e.missing })) // that option cannot fail
	}
	e.Hide(options.SecretFiles)
	return e
}

// Hide names the files that no mount of a sandbox made from now on may expose.
func (e *Engine) Hide(secretFiles []string) { e.secretFiles.Store(&secretFiles) }

func (e *Engine) wrapError(action string, err error) error {
	if e.missing != nil {
		return e.missing
	} else if client.IsErrConnectionFailed(err) && errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("this user lacks the permission to use the Docker engine at %s: add it to the group docker and log in again, or use rootless Docker", e.client.DaemonHost())
	} else if client.IsErrConnectionFailed(err) {
		return fmt.Errorf("no Docker engine answers at %s: start Docker and check that this user may use it, or set DOCKER_HOST", e.client.DaemonHost())
	}
	return fmt.Errorf("%s: %w", action, err)
}

// name derives a container's name, so that it can be removed from its sandbox's ID alone.
func (e *Engine) name(id string) string {
	return fmt.Sprintf("countersign-%.10x", sha256.Sum256([]byte(e.options.HostID+"/"+id)))
}

// Remove implements backends.Backend for every profile.
func (e *Engine) Remove(ctx context.Context, id string) error {
	ctx, cancel := awake.WithTimeout(ctx, engineTimeout)
	defer cancel()
	for {
		err := e.client.ContainerRemove(ctx, e.name(id), container.RemoveOptions{Force: true, RemoveVolumes: true})
		if err == nil || cerrdefs.IsNotFound(err) {
			return nil
		} else if !cerrdefs.IsConflict(err) {
			return e.wrapError("remove the container", err)
		}
		time.Sleep(20 * time.Millisecond) // the engine is removing it already
	}
}

// List implements backends.Backend for every profile.
func (e *Engine) List(ctx context.Context) ([]string, error) {
	ctx, cancel := awake.WithTimeout(ctx, engineTimeout)
	defer cancel()
	containers, err := e.client.ContainerList(ctx, container.ListOptions{All: true, Filters: filters.NewArgs(filters.Arg("label", labelHost+"="+e.options.HostID))})
	if err != nil {
		return nil, e.wrapError("list containers", err)
	}
	e.removeUnusedVolumes(ctx)
	var ids []string
	for _, c := range containers {
		if _, inUse := e.transient.Load(c.Labels[labelSandbox]); !inUse {
			ids = append(ids, c.Labels[labelSandbox])
		}
	}
	return ids, nil
}

// reserveTemporaryID reserves an ID for a short-lived container. The returned function removes that container.
func (e *Engine) reserveTemporaryID(ctx context.Context, purpose string) (id string, remove func()) {
	id = purpose + ":" + rand.Text()
	e.transient.Store(id, true)
	return id, func() {
		_ = e.Remove(context.WithoutCancel(ctx), id) // failing that, the next sweep does
		e.transient.Delete(id)
	}
}

// create creates a container with its labels. The session may be empty.
func (e *Engine) create(ctx context.Context, id, session string, config *container.Config, host *container.HostConfig) error {
	config.Labels = map[string]string{labelHost: e.options.HostID, labelSession: session, labelSandbox: id, labelProtocol: protocol.Version}
	_, err := e.client.ContainerCreate(ctx, config, host, nil, nil, e.name(id))
	return err
}

// copyIn unpacks in a container's folder the archive that write makes.
func (e *Engine) copyIn(ctx context.Context, id, folder string, write func(*tar.Writer) error) error {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	if err := cmp.Or(write(w), w.Close()); err != nil {
		return err
	}
	return e.client.CopyToContainer(ctx, e.name(id), folder, &archive, container.CopyToContainerOptions{})
}
