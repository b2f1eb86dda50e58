package cli

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/countersign/countersign/internal/client"
	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/signals"
)

// upload is a local file and its name in the workspace.
type upload struct{ path, name string }

// findUploads lists a file, or the regular files in a folder. If name is empty or ends in "/", the local base name is
// added to it.
func findUploads(local, name string) ([]upload, error) {
	info, err := os.Stat(local)
	if err != nil {
		return nil, err
	}
	if name == "" || strings.HasSuffix(name, "/") || name == "." && !info.IsDir() {
		name = path.Join(name, filepath.Base(local))
	}
	name = path.Clean(name)
	if info.Mode().IsRegular() {
		return []upload{{local, name}}, nil
	}
	if !info.IsDir() {
		return nil, fmt.Errorf("%s is not a plain file or a folder: save it to a file first", local)
	}
	var uploads []upload
	err = fs.WalkDir(os.DirFS(local), ".", func(inside string, entry fs.DirEntry, err error) error {
		file := filepath.Join(local, inside)
		switch {
		case err != nil:
			return fmt.Errorf("read %s: %w", local, err)
		case entry.Type().IsRegular():
			uploads = append(uploads, upload{file, path.Join(name, inside)})
		case !entry.IsDir():
			note("Left out: %s, which is a link or a special file.", display.Line(file))
		}
		return nil
	})
	if err == nil && len(uploads) == 0 {
		err = fmt.Errorf("the folder %s has no file to upload", local)
	}
	return uploads, err
}

func sendUploads(ctx context.Context, c *client.Client, session string, uploads []upload) (sent []signals.File, err error) {
	for _, u := range uploads {
		file, err := sendUpload(ctx, c, session, u)
		if err != nil {
			return sent, err
		}
		sent = append(sent, file)
	}
	return sent, nil
}

func sendUpload(ctx context.Context, c *client.Client, session string, u upload) (signals.File, error) {
	f, err := os.Open(u.path)
	if err != nil {
		return signals.File{}, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return signals.File{}, err
	}
	shown := newProgress(io.LimitReader(f, info.Size()), u.name, info.Size())
	defer shown.clear()
	return c.PutFile(ctx, session, u.name, info.Size(), shown)
}

// download is a file in the workspace and its name under the local folder.
type download struct{ name, local string }

// saveDownloads writes files under dir. The sandbox chose their names, so
// neither ".." nor a link may lead out. If one file is refused, the others are still saved.
func saveDownloads(ctx context.Context, c *client.Client, session, dir string, downloads []download) (saved []signals.File, err error) {
	for _, d := range downloads {
		size, failure := saveDownload(ctx, c, session, dir, d)
		err = errors.Join(err, failure)
		if failure == nil {
			saved = append(saved, signals.File{Name: filepath.Join(dir, d.local), Size: size})
			continue
		}
		// After these failures, the remaining files would fail too.
		code := status.Code(failure)
		if ctx.Err() != nil || code == codes.Unavailable || code == codes.PermissionDenied || code == codes.FailedPrecondition {
			break
		}
	}
	return saved, err
}

func saveDownload(ctx context.Context, c *client.Client, session, dir string, d download) (int64, error) {
	contents, size, err := c.GetFile(ctx, session, d.name)
	if err != nil {
		return 0, err
	}
	defer contents.Close()
	shown := newProgress(contents, d.name, size)
	defer shown.clear()
	if err := writeUnder(dir, d.local, shown); err != nil {
		return 0, fmt.Errorf("save %q in %s: %w", d.local, dir, err)
	}
	return size, nil
}

// writeUnder replaces a file in one step, so a broken transfer leaves the old one whole.
func writeUnder(dir, name string, contents io.Reader) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	if err := root.MkdirAll(path.Dir(name), 0o755); err != nil {
		return err
	}
	partial := path.Join(path.Dir(name), ".partial-"+rand.Text())
	f, err := root.OpenFile(partial, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return err
	}
	defer root.Remove(partial) //nolint:errcheck // gone already after the rename
	_, err = io.Copy(f, contents)
	if err := cmp.Or(err, f.Close()); err != nil {
		return err
	}
	return root.Rename(partial, name)
}

// progress shows, on a terminal, how much of a transfer has been read.
type progress struct {
	io.Reader
	name        string
	done, total int64
	// next is when to draw again. It is zero if there is no terminal.
	next time.Time
}

func newProgress(r io.Reader, name string, total int64) *progress {
	p := &progress{Reader: r, name: display.Cut(display.Line(name), 40), total: total}
	if isTerminal(os.Stderr) {
		p.next = time.Now()
	}
	return p
}

func (p *progress) Read(buffer []byte) (int, error) {
	n, err := p.Reader.Read(buffer)
	p.done += int64(n)
	if !p.next.IsZero() && time.Now().After(p.next) {
		p.next = time.Now().Add(100 * time.Millisecond)
		fmt.Fprintf(os.Stderr, "\r\x1b[K%s  %s of %s (%d%%)", p.name, display.Bytes(p.done), display.Bytes(p.total), p.done*100/max(p.total, 1))
	}
	return n, err
}

func (p *progress) clear() {
	if isTerminal(os.Stderr) {
		fmt.Fprint(os.Stderr, "\r\x1b[K")
	}
}
