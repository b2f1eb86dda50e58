package docker

import (
	"context"
	"io"
	"sync"
)

// StartParser starts an image's Python in a container that has no mount and can write nothing. No block ever runs there.
// It ends with its standard input, and so with the worker.
func (b *backend) StartParser(ctx context.Context, imageID string, args []string) (io.ReadWriteCloser, error) {
	info, err := b.inspectImage(ctx, imageID)
	if err != nil {
		return nil, err
	}
	id, remove := b.reserveTemporaryID(ctx, "parser")
	config, host := b.lockedDown(imageID, append([]string{b.profile.Commands["python"][0]}, args...))
	config.OpenStdin, config.StdinOnce = true, true
	host.Tmpfs = map[string]string{}
	if info.Config != nil {
		for volume := range info.Config.Volumes {
			host.Tmpfs[volume] = "ro,size=4096"
		}
	}
	if err := b.create(ctx, id, "", config, host); err != nil {
		remove()
		return nil, b.wrapError("create its container", err)
	}
	stream, err := b.startAttached(ctx, id)
	if err != nil {
		remove()
		return nil, err
	}
	return parser{stream, sync.OnceFunc(remove)}, nil
}

type parser struct {
	io.ReadWriteCloser
	remove func()
}

func (p parser) Close() error {
	defer p.remove()
	return p.ReadWriteCloser.Close()
}
