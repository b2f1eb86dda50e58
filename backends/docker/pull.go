package docker

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	cerrdefs "github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/image"
	"github.com/docker/go-units"

	"github.com/countersign/countersign/internal/awake"
)

const pullTimeout = 30 * time.Minute

func (e *Engine) inspectImage(ctx context.Context, name string) (image.InspectResponse, error) {
	ctx, cancel := awake.WithTimeout(ctx, 15*time.Second)
	defer cancel()
	info, err := e.client.ImageInspect(ctx, name)
	if err != nil {
		return info, e.wrapError("inspect the image "+name, err)
	}
	return info, nil
}

// ensureImage inspects an image, pulling it first if the engine lacks it.
func (e *Engine) ensureImage(ctx context.Context, name string) (image.InspectResponse, error) {
	info, err := e.inspectImage(ctx, name)
	if !cerrdefs.IsNotFound(err) {
		return info, err
	}
	if err := e.pull(ctx, name); err != nil {
		return info, fmt.Errorf("the image %s is missing and cannot be pulled (%w): get it with `docker pull`, or name another in the profile (COUNTERSIGN_IMAGE names the default profile's)", name, err)
	}
	return e.inspectImage(ctx, name)
}

// pull logs its progress every second.
func (e *Engine) pull(ctx context.Context, name string) error {
	ctx, cancel := awake.WithTimeout(ctx, pullTimeout)
	defer cancel()
	log := e.options.Log.Named("pull")
	log.Info("pulling " + name)
	stream, err := e.client.ImagePull(ctx, name, image.PullOptions{})
	if err != nil {
		return err
	}
	defer stream.Close()
	type progress struct{ Current, Total int64 }
	layers, logged := map[string]progress{}, time.Time{}
	for messages := json.NewDecoder(stream); ; {
		var m struct {
			ID, Status     string
			ProgressDetail progress
			ErrorDetail    struct{ Message string }
		}
		if err := messages.Decode(&m); errors.Is(err, io.EOF) {
			log.Info("pulled " + name)
			return nil
		} else if err != nil {
			return err
		} else if m.ErrorDetail.Message != "" {
			return errors.New(m.ErrorDetail.Message)
		} else if m.Status != "Downloading" {
			continue
		}
		if layers[m.ID] = m.ProgressDetail; time.Since(logged) >= time.Second {
			var sum progress
			for _, layer := range layers {
				sum.Current, sum.Total = sum.Current+layer.Current, sum.Total+layer.Total
			}
			log.Info("pulling " + name + ": " + units.HumanSize(float64(sum.Current)) + " of " + units.HumanSize(float64(sum.Total)))
			logged = time.Now()
		}
	}
}

// contentsHash covers what a container gets from an image. With the containerd image store the ID
// also covers when and how the image was built, so it changes with each build of the same contents.
func contentsHash(info image.InspectResponse) string {
	data, _ := json.Marshal([]any{info.Os, info.Architecture, info.Variant, info.RootFS.Layers, info.Config}) // it was decoded from JSON
	return fmt.Sprintf("%x", sha256.Sum256(data))
}
