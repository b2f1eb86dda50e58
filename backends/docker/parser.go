package docker

import (
	"context"
	"fmt"
	"io"
	"sync"

	"github.com/docker/docker/api/types/container"
)

// StartParser starts an image's Python in a container that has no mount and can write nothing. No block ever runs there.
// It ends with its standard input, and so with the worker.
func (b *backend) StartParser(ctx context.Context, imageID string, args []string) (io.ReadWriteCloser, error) {
	if b.missing != nil {
		return nil, b.missing
	}
	info, err := b.inspectImage(ctx, imageID)
	if err != nil {
		return nil, err
	}
	id, remove := b.reserveTemporaryID(ctx, "parser")
	config := &container.Config{
		Image: imageID, Entrypoint: append([]string{b.profile.Commands["python"][0]}, args...), User: fmt.Sprintf("%d:%d", nobody, nobody), WorkingDir: "/",
		Labels: b.labels(id, ""), Healthcheck: &container.HealthConfig{Test: []string{"NONE"}}, StopSignal: "SIGKILL", OpenStdin: true, StdinOnce: true,
	}
	host := b.lockedDown()
	host.Tmpfs = map[string]string{}
	if info.Config != nil {
		for volume := range info.Config.Volumes {
			host.Tmpfs[volume] = "ro,size=4096"
		}
	}
	var stream io.ReadWriteCloser
	if _, err = b.client.ContainerCreate(ctx, config, host, nil, nil, b.name(id)); err == nil {
		stream, err = b.attachTo(ctx, id)
	}
	if err != nil {
		remove()
		return nil, b.wrapError("create its container", err)
	}
	p := parser{stream, sync.OnceFunc(remove)}
	if err := b.client.ContainerStart(ctx, b.name(id), container.StartOptions{}); err != nil {
		p.Close()
		return nil, b.wrapError("start its container", err)
	}
	return p, nil
}

type parser struct {
	io.ReadWriteCloser
	remove func()
}

func (p parser) Close() error {
	defer p.remove()
	return p.ReadWriteCloser.Close()
}
