package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/client"
	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/signals"
)

func (a *app) filesCommand() *cobra.Command {
	return parent("files", "Move files in and out of a session's workspace",
		command("put SESSION LOCAL [NAME]", "Upload a file or folder", 2, 3, a.as(auth.Operator, func(ctx context.Context, c *client.Client, args []string) error {
			uploads, err := findUploads(args[1], append(args, "")[2])
			if err != nil {
				return err
			}
			sent, err := sendUploads(ctx, c, args[0], uploads)
			return cmp.Or(a.printFiles(sent, ""), err)
		})),
		command("get SESSION NAME [LOCAL]", `Download a file or folder ("." is everything; LOCAL "-" is standard output)`, 2, 3, a.as(auth.Operator, a.getFiles)),
		command("ls SESSION", "List a session's files", 1, 1, a.as(auth.Operator, func(ctx context.Context, c *client.Client, args []string) error {
			files, err := c.Files(ctx, args[0])
			if err != nil {
				return err
			}
			return a.printFiles(files, "No files.")
		})))
}

func (a *app) printFiles(files []signals.File, none string) error {
	return printRows(a, files, none, "SIZE NAME", func(f signals.File) []string { return []string{display.Bytes(f.Size), f.Name} })
}

func (a *app) getFiles(ctx context.Context, c *client.Client, args []string) error {
	session := args[0]
	name := path.Clean(args[1])
	local := append(args, "")[2] // optional
	if local == "-" {
		if isTerminal(os.Stdout) {
			return fmt.Errorf("%s may contain control characters, so it is not written to a terminal: redirect it, or name a file", name)
		}
		contents, _, err := c.GetFile(ctx, session, name)
		if err != nil {
			return err
		}
		defer contents.Close()
		_, err = io.Copy(os.Stdout, contents)
		return err
	}
	// As with cp, an existing folder receives the file or folder under its own name.
	if info, err := os.Stat(local); local == "" || strings.HasSuffix(local, "/") || err == nil && info.IsDir() {
		local = filepath.Join(local, path.Base(name))
	}
	downloads := []download{{name, filepath.Base(local)}}
	dir := filepath.Dir(local)
	// A failed listing is not fatal for a named file. Either the download fails too, or there were just too many files
	// to list.
	listing, listErr := c.Files(ctx, session)
	var inside []download
	for _, f := range listing {
		if rest, ok := strings.CutPrefix(f.Name, name+"/"); ok || name == "." {
			inside = append(inside, download{f.Name, rest})
		}
	}
	if name == "." && listErr != nil {
		return listErr
	}
	if len(inside) > 0 || name == "." {
		downloads, dir = inside, local
	}
	saved, err := saveDownloads(ctx, c, session, dir, downloads)
	if err != nil {
		return cmp.Or(a.printFiles(saved, ""), err)
	}
	return a.printFiles(saved, "No files.")
}

// downloadResults downloads the files that the blocks made, if they are still in the workspace.
func (a *app) downloadResults(ctx context.Context, c *client.Client, session string, blocks []signals.Block, dir string) error {
	made := map[string]bool{}
	everything := false // set if a block made more files than its result lists
	for _, b := range blocks {
		everything = everything || b.FilesDropped > 0
		for _, f := range b.Files {
			made[f.Name] = true
		}
	}
	if len(made) == 0 && !everything {
		return nil
	}
	listing, err := c.Files(ctx, session)
	if err != nil {
		return err
	}
	var downloads []download
	for _, f := range slices.DeleteFunc(listing, func(f signals.File) bool { return !everything && !made[f.Name] }) {
		downloads = append(downloads, download{f.Name, f.Name})
		delete(made, f.Name)
	}
	for _, name := range slices.Sorted(maps.Keys(made)) {
		note("Not saved: %q is no longer in the workspace.", name)
	}
	saved, err := saveDownloads(ctx, c, session, dir, downloads)
	if len(saved) > 0 && !a.json {
		note("Saved %s in %s.", count(len(saved), "file"), dir)
	}
	return err
}
