package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/countersign/countersign/internal/client"
	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/internal/tree"
	"github.com/countersign/countersign/signals"
)

// upload is a local file or folder, and its name in the workspace.
type upload struct {
	path, name string
	isFolder   bool
	// entries are what a folder holds, and size is the bytes in all files.
	entries []tree.Entry
	size    int64
}

// findUpload lists what is to be sent. If name is empty or ends in "/", the local base name is added to it.
// A folder's files that look like credentials are left out, apart from those that are named.
func findUpload(local, name string, named ...string) (upload, error) {
	info, err := os.Stat(local)
	if err != nil {
		return upload{}, err
	}
	if name == "" || strings.HasSuffix(name, "/") || name == "." && !info.IsDir() {
		name = path.Join(name, filepath.Base(local))
	}
	u := upload{path: local, name: path.Clean(name), isFolder: info.IsDir()}
	if info.Mode().IsRegular() {
		u.size = info.Size()
		return u, nil
	} else if !u.isFolder {
		return u, fmt.Errorf("%s is not a plain file or a folder: save it to a file first", local)
	}
	root, err := os.OpenRoot(local)
	if err != nil {
		return u, err
	}
	defer root.Close()
	err = tree.Walk(root, ".", func(inside string, info fs.FileInfo) {
		entry, ok := tree.Describe(root, inside, info)
		switch file := filepath.Join(local, inside); {
		case !ok || entry.Kind == tree.Link && !entry.StaysInside():
			note("Left out: %s, which is a special file or a link that leads out of the folder.", display.Line(file))
		case entry.Kind == tree.File && looksLikeCredential(file, entry.Size) && !isAmong(info, named):
			note("Left out: %s, which looks like a credential. To upload it, name the file itself.", display.Line(file))
		default:
			u.entries, u.size = append(u.entries, entry), u.size+entry.Size
		}
	})
	tree.Sort(u.entries)
	if err != nil {
		return u, fmt.Errorf("read %s: %w", local, err)
	} else if len(u.entries) == 0 {
		return u, fmt.Errorf("the folder %s has no file to upload", local)
	}
	return u, nil
}

func isAmong(file fs.FileInfo, paths []string) bool {
	return slices.ContainsFunc(paths, func(local string) bool {
		other, err := os.Stat(local)
		return err == nil && os.SameFile(file, other)
	})
}

// fileNames returns the names in the workspace of the files that the upload writes, with their local paths.
func (u upload) fileNames() map[string]string {
	if !u.isFolder {
		return map[string]string{u.name: u.path}
	}
	names := map[string]string{}
	for _, entry := range u.entries {
		if entry.Kind != tree.Folder {
			names[path.Join(u.name, string(entry.Name))] = filepath.Join(u.path, string(entry.Name))
		}
	}
	return names
}

func (u upload) send(ctx context.Context, c *client.Client, session string) ([]signals.File, error) {
	if !u.isFolder {
		f, err := os.Open(u.path)
		if err != nil {
			return nil, err
		}
		defer f.Close()
		shown := newProgress(io.LimitReader(f, u.size), u.name, u.size)
		defer shown.clear()
		file, err := c.PutFile(ctx, session, u.name, u.size, tree.AttributesOf(f).Attach(io.NopCloser(shown)))
		if err != nil {
			return nil, err
		}
		return []signals.File{file}, nil
	}
	r, w := io.Pipe()
	defer r.Close()
	failed := make(chan error, 1)
	go func() {
		buffered := bufio.NewWriterSize(w, 64<<10)
		err := tree.Write(buffered, u.entries, func(e tree.Entry) (io.ReadCloser, error) { return os.OpenInRoot(u.path, string(e.Name)) })
		err = cmp.Or(err, buffered.Flush())
		failed <- err
		w.CloseWithError(err)
	}()
	shown := newProgress(r, u.name, u.size)
	defer shown.clear()
	files, err := c.PutFolder(ctx, session, u.name, u.size, len(u.entries), shown)
	r.Close()
	if local := <-failed; local != nil && !errors.Is(local, io.ErrClosedPipe) {
		return nil, fmt.Errorf("read %s: %w", u.path, local)
	}
	return files, err
}
