package cli

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/countersign/countersign/internal/apierror"
	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/client"
	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/signals"
)

func (a *app) filesCommand() *cobra.Command {
	return parent("files", "Move files in and out of a session's workspace",
		command("put SESSION LOCAL [NAME]", "Upload a file or folder", 2, 3, a.as(auth.Operator, func(ctx context.Context, c *client.Client, args []string) error {
			u, err := findUpload(args[1], append(args, "")[2])
			if err != nil {
				return err
			}
			sent, err := u.send(ctx, c, args[0])
			return cmp.Or(a.printFiles(sent, ""), err)
		})),
		a.getFilesCommand(),
		a.listFilesCommand(), a.removeFileCommand(), a.fetchFileCommand())
}

func addVersionFlags(cmd *cobra.Command, v *client.Version) *cobra.Command {
	cmd.Flags().StringVar(&v.At, "at", "", "a session's files as this block left them")
	cmd.Flags().StringVar(&v.Before, "before", "", "a session's files as this block found them")
	cmd.Flags().BoolVar(&v.Kept, "kept", false, keptUsage)
	cmd.MarkFlagsMutuallyExclusive("at", "before")
	return cmd
}

func (a *app) listFilesCommand() *cobra.Command {
	var version client.Version
	return addVersionFlags(command("ls SESSION|BLOCK", "List a session's files, or those that a block made", 1, 1, a.as(auth.Operator, func(ctx context.Context, c *client.Client, args []string) error {
		files, err := c.FilesAt(ctx, args[0], version)
		if b, isBlock := blockInstead(ctx, c, args[0], err); isBlock && version == (client.Version{}) {
			files, err = append(b.Files, shownOnly(b)...), nil
			if b.FilesDropped > 0 {
				note("The block made %d more files, which its result does not list.", b.FilesDropped)
			}
		}
		if err != nil {
			return err
		}
		return a.printFiles(files, "No files.")
	})), &version)
}

// blockInstead returns the block with an ID, after the error of asking for a session of that name.
func blockInstead(ctx context.Context, c *client.Client, id string, err error) (signals.Block, bool) {
	if !apierror.IsNotFound(err) {
		return signals.Block{}, false
	}
	b, err := c.Get(ctx, id)
	return b, err == nil
}

func (a *app) printFiles(files []signals.File, none string) error {
	return printRows(a, files, none, "SIZE NAME", func(f signals.File) []string { return []string{display.Bytes(f.Size), f.Name} })
}

func (a *app) getFilesCommand() *cobra.Command {
	var force bool
	var version client.Version
	cmd := command("get SESSION|BLOCK NAME [LOCAL]", `Download a file or folder ("." is everything; LOCAL "-" is standard output)`, 2, 3,
		a.as(auth.Operator, func(ctx context.Context, c *client.Client, args []string) error {
			return a.getFiles(ctx, c, args, version, force)
		}))
	cmd.Flags().BoolVar(&force, "force", false, forceUsage)
	return addVersionFlags(cmd, &version)
}

func (a *app) getFiles(ctx context.Context, c *client.Client, args []string, version client.Version, force bool) error {
	owner, name, local := args[0], path.Clean(args[1]), append(args, "")[2]
	open := sessionFiles(ctx, c, owner, version)
	_, err := c.Session(ctx, owner)
	b, isBlock := blockInstead(ctx, c, owner, err)
	if isBlock && version != (client.Version{}) {
		return fmt.Errorf("%s is a block, and --at, --before and --kept choose among a session's files: name the session", owner)
	} else if isBlock {
		open = blockFiles(ctx, c, owner, shownOnly(b)...)
	}
	prefix := strings.TrimPrefix(name+"/", "./")
	var inside []string
	for _, f := range append(b.Files, shownOnly(b)...) {
		if strings.HasPrefix(f.Name, prefix) {
			inside = append(inside, f.Name)
		}
	}
	to := &destination{dir: localPath(name, local), force: force}
	switch {
	case local == "-" || isBlock && len(inside) == 0 && name != ".":
		return a.getFile(open, name, local, force)
	case isBlock:
		err = fetchEach(inside, func(name string) error { return fetchFile(open, name, to, strings.TrimPrefix(name, prefix)) })
	default:
		if err = fetchFolder(ctx, c, owner, name, version, to, "."); name != "." && (apierror.IsNotFound(err) || status.Code(err) == codes.InvalidArgument) {
			return a.getFile(open, name, local, force)
		}
	}
	return a.saveAndPrint(to, err)
}
