package docker

import (
	"archive/tar"
	"cmp"
	"context"
	"path"
	"slices"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/filters"
	"github.com/docker/docker/api/types/image"
	"github.com/docker/docker/api/types/mount"
	"github.com/docker/docker/api/types/volume"

	"github.com/countersign/countersign/backends"
	"github.com/countersign/countersign/internal/guest/protocol"
	"github.com/countersign/countersign/internal/sandbox"
)

// folder is one of a sandbox's own. setting is the profile's key for its size.
type folder struct {
	path, setting string
	size          int64
}

// ownFolders lists the folders that are made empty for each sandbox, and go with it.
func (b *backend) ownFolders(spec backends.Spec) []folder {
	folders := []folder{{homeDir, "home_size", b.profile.Home}, {"/tmp", "tmp_size", b.profile.Tmp}}
	if spec.WorkDir == "" {
		folders = append(folders, folder{workspaceDir, "workspace_size", b.profile.Workspace})
	}
	return folders
}

// volume is a new one with no name, which the engine removes with its container.
func (e *Engine) volume(target string, fromImage bool) mount.Mount {
	return mount.Mount{Type: mount.TypeVolume, Target: target, VolumeOptions: &mount.VolumeOptions{NoCopy: !fromImage, Labels: map[string]string{labelHost: e.options.HostID}}}
}

// removeUnusedVolumes removes those that have outlived their containers, as they do after "docker rm --force".
func (e *Engine) removeUnusedVolumes(ctx context.Context) {
	unused, _ := e.client.VolumeList(ctx, volume.ListOptions{Filters: filters.NewArgs(filters.Arg("label", labelHost+"="+e.options.HostID), filters.Arg("dangling", "true"))})
	for _, v := range unused.Volumes {
		_ = e.client.VolumeRemove(ctx, v.Name, false) // after either failure, the next sweep tries again
	}
}

// imageVolumes lists the folders that the image declares as volumes, and for which the engine therefore makes writable ones.
func (b *backend) imageVolumes(spec backends.Spec, info image.InspectResponse) (volumes []string) {
	if info.Config == nil {
		return nil
	}
	for target := range info.Config.Volumes {
		target = path.Join("/", target)
		own := target == workspaceDir || slices.ContainsFunc(b.ownFolders(spec), func(f folder) bool { return f.path == target })
		if !own && !slices.ContainsFunc(b.profile.Mounts, func(m sandbox.Mount) bool { return m.Target == target }) {
			volumes = append(volumes, target)
		}
	}
	return volumes
}

// limits returns what the guest must enforce, since Docker has no quota for volumes that works everywhere.
func (b *backend) limits(spec backends.Spec, imageVolumes []string) []protocol.Limit {
	p := b.profile
	limits := []protocol.Limit{{Setting: "workspace_size", Folders: imageVolumes, Bytes: p.Workspace, Files: p.MaxFiles}}
	for _, f := range b.ownFolders(spec) {
		if p.OnDisk && (f.size == 0 || f.path == workspaceDir) {
			limits[0].Folders = append(limits[0].Folders, f.path)
		} else if p.OnDisk {
			limits = append(limits, protocol.Limit{Setting: f.setting, Folders: []string{f.path}, Bytes: f.size, Files: p.MaxFiles})
		}
	}
	return slices.DeleteFunc(limits, func(l protocol.Limit) bool { return len(l.Folders) == 0 })
}

// handOverVolumes gives a new container's volumes to the user that will run in it. The engine makes them for root, and changes
// a folder's owner only when an archive is unpacked above it, which a read-only root forbids. So that is done in a second
// container, which has the same volumes and is never started. The returned function removes it.
func (b *backend) handOverVolumes(ctx context.Context, spec backends.Spec) (remove func(), err error) {
	id, remove := b.reserveTemporaryID(ctx, "volumes")
	created, err := b.client.ContainerInspect(ctx, b.name(spec.ID))
	if err != nil {
		return remove, err
	}
	// Not VolumesFrom: a rootless engine cannot unpack into a container that has a read-only mount from a nosuid or nodev file system.
	host := &container.HostConfig{NetworkMode: "none"}
	for _, m := range created.Mounts {
		if m.Type == mount.TypeVolume && m.RW {
			same := b.volume(m.Destination, false)
			same.Source = m.Name
			host.Mounts = append(host.Mounts, same)
		}
	}
	if err := b.create(ctx, id, "", &container.Config{Image: spec.ImageID, Entrypoint: []string{guestPath}, WorkingDir: "/"}, host); err != nil {
		return remove, err
	}
	return remove, b.copyIn(ctx, id, "/", func(w *tar.Writer) (err error) {
		for _, f := range b.ownFolders(spec) {
			err = cmp.Or(err, w.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: f.path[1:] + "/", Mode: 0o755, Uid: nobody, Gid: nobody, ModTime: time.Now()}))
		}
		return err
	})
}
