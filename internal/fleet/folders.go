package fleet

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/countersign/countersign/backends"
	"github.com/countersign/countersign/internal/guest/tree"
	"github.com/countersign/countersign/internal/runner"
	"github.com/countersign/countersign/internal/workspace"
	"github.com/countersign/countersign/signals"
)

// PutFolder uploads a tar archive through a link. Where the host or the sandbox takes only single files, it sends those,
// and refuses links, which would be lost.
func PutFolder(ctx context.Context, host Link, u runner.Upload, archive io.Reader) ([]signals.File, error) {
	files, err := host.PutFolder(ctx, u, archive)
	if status.Code(err) != codes.Unimplemented {
		return files, err
	}
	err = tree.Read(archive, func(entry tree.Entry, contents io.Reader) error {
		switch entry.Kind {
		case tree.Link:
			return fmt.Errorf("%.300q is a link, and this session's sandbox takes only plain files: remove it", entry.Name)
		case tree.Folder:
			return nil
		}
		file, err := host.Put(ctx, runner.Upload{Session: u.Session, Name: path.Join(u.Name, string(entry.Name)), By: u.By, Size: entry.Size, Attributes: entry.Attributes()}, contents)
		files = append(files, file)
		return err
	})
	if _, fromHost := status.FromError(err); !fromHost {
		err = status.Error(codes.InvalidArgument, err.Error())
	}
	return files, err
}

// GetFolder downloads a folder as a tar archive. From a host of the first release, that has only its plain files.
func GetFolder(ctx context.Context, host Link, session, name string) (io.ReadCloser, error) {
	archive, err := host.GetFolder(ctx, session, name)
	if status.Code(err) != codes.Unimplemented {
		return archive, err
	}
	archive, err = workspace.Archive(workspace.Remote{
		List: func() (entries []tree.Entry, err error) {
			files, err := host.Files(ctx, session)
			for _, f := range files {
				entries = append(entries, tree.Entry{Name: tree.Name(f.Name), Kind: tree.File, Mode: 0o644, Size: f.Size})
			}
			return entries, err
		},
		Get: func(name string) (io.ReadCloser, int64, error) { return host.Get(ctx, session, name) },
	}, name)
	if errors.Is(err, backends.ErrNoFile) {
		err = noFile("download", name)
	}
	return archive, err
}
