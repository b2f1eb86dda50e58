package cli

import (
	"cmp"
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

	"github.com/countersign/countersign/internal/apierror"
	"github.com/countersign/countersign/internal/client"
	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/internal/tree"
	"github.com/countersign/countersign/signals"
)

// remoteFiles opens the files of a session or of a block.
type remoteFiles func(name string) (contents io.ReadCloser, size int64, err error)

func sessionFiles(ctx context.Context, c *client.Client, session string, v client.Version) remoteFiles {
	return func(name string) (io.ReadCloser, int64, error) { return c.GetFileAt(ctx, session, name, v) }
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

// localPath returns where a download goes. As with cp, an existing folder receives it under its own name.
func localPath(name, local string) string {
	if info, err := os.Stat(local); local == "" || strings.HasSuffix(local, "/") || err == nil && info.IsDir() {
		return filepath.Join(local, path.Base(name))
	}
	return local
}

// getFile downloads one file, to standard output if local is "-".
func (a *app) getFile(open remoteFiles, name, local string, force bool) error {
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
	local = localPath(name, local)
	to := &destination{dir: filepath.Dir(local), force: force}
	return a.saveAndPrint(to, fetchFile(open, name, to, filepath.Base(local)))
}

// saveAndPrint saves what arrived whole, even if fetching the rest failed.
func (a *app) saveAndPrint(to *destination, fetchErr error) error {
	saved, err := to.save()
	if err := errors.Join(fetchErr, err); err != nil {
		return cmp.Or(a.printFiles(saved, ""), err)
	}
	return a.printFiles(saved, "No files.")
}

func fetchFile(open remoteFiles, name string, to *destination, local string) error {
	contents, size, err := open(name)
	if err != nil {
		return err
	}
	defer contents.Close()
	return to.hold(tree.AttributesOf(contents).File(local, size), contents)
}

// fetchEach calls fetch for each name. If one is refused, the others are still fetched.
func fetchEach(names []string, fetch func(name string) error) (err error) {
	for _, name := range names {
		failure := fetch(name)
		err = errors.Join(err, failure)
		if failsAll(failure) {
			break
		}
	}
	return err
}

// failsAll reports whether, after that failure, the remaining files would fail too.
func failsAll(err error) bool {
	code := status.Code(err)
	return errors.Is(err, context.Canceled) || code == codes.Unavailable || code == codes.PermissionDenied || code == codes.FailedPrecondition
}

// fetchFolder fetches a session's folder, under the name local.
func fetchFolder(ctx context.Context, c *client.Client, session, name string, v client.Version, to *destination, local string) error {
	archive, err := c.GetFolder(ctx, session, name, v)
	if err != nil {
		return err
	}
	return fetchArchive(archive, to, local)
}

// fetchArchive fetches a tar archive's files, under the name local, and closes it.
func fetchArchive(archive io.ReadCloser, to *destination, local string) error {
	defer archive.Close()
	if err := to.open(); err != nil { // the folder may be empty
		return err
	}
	var refused error
	err := tree.Read(archive, func(entry tree.Entry, contents io.Reader) error {
		if entry.Name = tree.Name(path.Join(local, string(entry.Name))); entry.Kind == tree.Link && !entry.StaysInside() {
			note("Left out: %s, which is a link that leads out of the folder.", display.Line(string(entry.Name)))
		} else {
			refused = errors.Join(refused, to.hold(entry, contents))
		}
		return nil
	})
	if err != nil && !errors.Is(err, tree.ErrIncomplete) {
		err = fmt.Errorf("the download broke off (%w), perhaps because a block changed the files meanwhile: run it again", err)
	}
	return errors.Join(err, refused)
}

// downloadResults downloads the files that the blocks made, if they are still in the workspace.
func (a *app) downloadResults(ctx context.Context, c *client.Client, session string, blocks []signals.Block, to *destination) error {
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
		if apierror.IsNotFound(err) {
			note("Not saved: %q is no longer in the workspace.", name)
			return nil
		}
		return err
	}
	var err error
	for _, name := range slices.Compact(slices.Sorted(slices.Values(folders))) {
		err = errors.Join(err, unlessGone(name, fetchFolder(ctx, c, session, name, client.Version{}, to, name)))
	}
	open := sessionFiles(ctx, c, session, client.Version{})
	err = errors.Join(err, fetchEach(slices.Sorted(maps.Keys(made)), func(name string) error { return unlessGone(name, fetchFile(open, name, to, name)) }))
	for _, b := range blocks {
		for _, shown := range b.Displays {
			if made[shown.Name].SHA256 == shown.SHA256 { // a notebook keeps a copy in its workspace
				continue
			}
			// Each block counts its figures from 1.
			err = errors.Join(err, fetchFile(blockFiles(ctx, c, b.ID, shown), shown.Name, to, b.ID+"-"+shown.Name))
		}
	}
	saved, saveErr := to.save()
	if len(saved) > 0 && !a.json {
		note("Saved %s in %s.", display.Count(len(saved), "file"), to.dir)
	}
	return errors.Join(err, saveErr)
}
