package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/countersign/countersign/internal/client"
	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/internal/guest/tree"
	"github.com/countersign/countersign/signals"
)

// remoteFiles opens the files of a session or of a block.
type remoteFiles func(name string) (contents io.ReadCloser, size int64, err error)

func sessionFiles(ctx context.Context, c *client.Client, session string) remoteFiles {
	return func(name string) (io.ReadCloser, int64, error) { return c.GetFile(ctx, session, name) }
}

// blockFiles opens the files that a block made, and the figures that it showed.
func blockFiles(ctx context.Context, c *client.Client, id string, displays ...signals.File) remoteFiles {
	return func(name string) (io.ReadCloser, int64, error) {
		if slices.ContainsFunc(displays, func(d signals.File) bool { return d.Name == name }) {
			return c.GetDisplay(ctx, id, name)
		}
		return c.GetOutput(ctx, id, name)
	}
}

// shownOnly returns the figures that a block showed, apart from any that has the name of a file that it made.
func shownOnly(b signals.Block) []signals.File {
	return slices.DeleteFunc(slices.Clone(b.Displays), func(d signals.File) bool {
		return slices.ContainsFunc(b.Files, func(f signals.File) bool { return f.Name == d.Name })
	})
}

// destination returns where a download goes. As with cp, an existing folder receives it under its own name.
func destination(name, local string) string {
	if info, err := os.Stat(local); local == "" || strings.HasSuffix(local, "/") || err == nil && info.IsDir() {
		return filepath.Join(local, path.Base(name))
	}
	return local
}

// getFile downloads one file, to standard output if local is "-".
func (a *app) getFile(open remoteFiles, file signals.File, local string) error {
	name := file.Name
	if local == "-" && isTerminal(os.Stdout) {
		return fmt.Errorf("%s may contain control characters, so it is not written to a terminal: redirect it, or name a file", name)
	} else if local == "-" {
		contents, _, err := open(name)
		if err != nil {
			return err
		}
		defer contents.Close()
		_, err = io.Copy(os.Stdout, contents)
		return err
	}
	local = destination(name, local)
	saved, err := saveFile(open, file, filepath.Dir(local), filepath.Base(local))
	if err != nil {
		return err
	}
	return a.printFiles([]signals.File{saved}, "")
}

// openFolder makes a local folder to download into. The sandbox chose the names, so neither ".." nor a link may lead out.
func openFolder(dir string) (*tree.Placer, error) {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return nil, err
	}
	root, err := os.OpenRoot(dir)
	return &tree.Placer{Root: root}, err
}

func saveFile(open remoteFiles, file signals.File, dir, local string) (signals.File, error) {
	contents, size, err := open(file.Name)
	if err != nil {
		return signals.File{}, err
	}
	defer contents.Close()
	folder, err := openFolder(dir)
	if err != nil {
		return signals.File{}, err
	}
	defer folder.Root.Close()
	shown := newProgress(contents, file.Name, size)
	defer shown.clear()
	if err := folder.Place(tree.AttributesOf(contents).File(local, size), shown); err != nil {
		return signals.File{}, fmt.Errorf("save %q in %s: %w", local, dir, err)
	}
	return signals.File{Name: filepath.Join(dir, local), Size: size}, nil
}

// saveFiles downloads files under dir, each by its name less a prefix. If one is refused, the others are still saved.
// report is given each file's error, and returns it if it counts as a failure.
func saveFiles(open remoteFiles, files []signals.File, prefix, dir string, report func(name string, err error) error) (saved []signals.File, err error) {
	for _, file := range files {
		local, failure := saveFile(open, file, dir, strings.TrimPrefix(file.Name, prefix))
		if err = errors.Join(err, report(file.Name, failure)); failure == nil {
			saved = append(saved, local)
		} else if failsAll(failure) {
			break
		}
	}
	return saved, err
}

// failsAll reports whether, after that failure, the remaining files would fail too.
func failsAll(err error) bool {
	code := status.Code(err)
	return errors.Is(err, context.Canceled) || code == codes.Unavailable || code == codes.PermissionDenied || code == codes.FailedPrecondition
}

// saveFolder downloads a session's folder as local, under dir. If one entry is refused, the others are still saved.
func saveFolder(ctx context.Context, c *client.Client, session, name, dir, local string) (saved []signals.File, err error) {
	archive, err := c.GetFolder(ctx, session, name)
	if err != nil {
		return nil, err
	}
	defer archive.Close()
	folder, err := openFolder(dir)
	if err != nil {
		return nil, err
	}
	defer folder.Root.Close()
	var refused error
	err = tree.Read(archive, func(entry tree.Entry, contents io.Reader) error {
		entry.Name = tree.Name(path.Join(local, string(entry.Name)))
		shown := newProgress(contents, string(entry.Name), entry.Size)
		defer shown.clear()
		if entry.Kind == tree.Link && !entry.StaysInside() {
			note("Left out: %s, which is a link that leads out of the folder.", display.Line(string(entry.Name)))
		} else if err := folder.Place(entry, shown); err != nil {
			refused = errors.Join(refused, fmt.Errorf("save %q in %s: %w", entry.Name, dir, err))
		} else if entry.Kind == tree.File {
			saved = append(saved, signals.File{Name: filepath.Join(dir, string(entry.Name)), Size: entry.Size})
		}
		return nil
	})
	if err != nil {
		err = fmt.Errorf("the download broke off (%w), perhaps because a block changed the files meanwhile: run it again", err)
	}
	return saved, errors.Join(err, refused, folder.Finish())
}

// downloadResults downloads the files that the blocks made, if they are still in the workspace.
func (a *app) downloadResults(ctx context.Context, c *client.Client, session string, blocks []signals.Block, dir string) error {
	made := map[string]signals.File{}
	everything := false // set if a block made more files than its result lists
	var folders []string
	for _, b := range blocks {
		unlisted := b.FilesDropped
		for _, f := range b.Folders {
			folders, unlisted = append(folders, f.Name), unlisted-f.Files
		}
		everything = everything || unlisted > 0
		for _, f := range b.Files {
			made[f.Name] = f
		}
	}
	if everything {
		made, folders = nil, []string{"."}
	}
	unlessGone := func(name string, err error) error {
		if isNotFound(err) {
			note("Not saved: %q is no longer in the workspace.", name)
			return nil
		}
		return err
	}
	var saved int
	var err error
	for _, name := range slices.Compact(slices.Sorted(slices.Values(folders))) {
		files, failure := saveFolder(ctx, c, session, name, dir, name)
		saved, err = saved+len(files), errors.Join(err, unlessGone(name, failure))
	}
	byName := func(a, b signals.File) int { return strings.Compare(a.Name, b.Name) }
	files, failure := saveFiles(sessionFiles(ctx, c, session), slices.SortedFunc(maps.Values(made), byName), "", dir, unlessGone)
	saved, err = saved+len(files), errors.Join(err, failure)
	for _, b := range blocks {
		for _, shown := range b.Displays {
			if made[shown.Name].SHA256 == shown.SHA256 { // a notebook keeps a copy in its workspace
				continue
			}
			// Each block counts its figures from 1.
			_, failure := saveFile(blockFiles(ctx, c, b.ID, shown), shown, dir, b.ID+"-"+shown.Name)
			if err = errors.Join(err, failure); failure == nil {
				saved++
			}
		}
	}
	if saved > 0 && !a.json {
		note("Saved %s in %s.", count(saved, "file"), dir)
	}
	return err
}
