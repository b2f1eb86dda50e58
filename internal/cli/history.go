package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/countersign/countersign/internal/apierror"
	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/client"
	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/signals"
)

const keptUsage = "the files that were kept at the session's latest restart or close"

func (a *app) logCommand() *cobra.Command {
	var kept bool
	cmd := command("log NAME", "List the blocks, uploads, removals and undos that changed a session's files", 1, 1, a.as(auth.Operator, func(ctx context.Context, c *client.Client, args []string) error {
		steps, err := c.Log(ctx, args[0], kept)
		if err != nil {
			return err
		}
		return printRows(a, steps, "No block or upload is in its history.", "STEP AGE BY CREATED CHANGED DELETED WHAT", func(s signals.Step) []string {
			return []string{strconv.Itoa(s.Number), age(s.At), cmp.Or(s.By, "-"), strconv.Itoa(s.Created), strconv.Itoa(s.Changed), strconv.Itoa(s.Deleted), display.StepName(s)}
		})
	}))
	cmd.Flags().BoolVar(&kept, "kept", false, keptUsage)
	return cmd
}

func (a *app) diffCommand() *cobra.Command {
	var session string
	var kept bool
	cmd := command("diff BLOCK | --session NAME [FOLDER]", "Show what a block changed, or make a patch for git of all that has changed since the uploads", 0, 1,
		a.as(auth.Operator, func(ctx context.Context, c *client.Client, args []string) (err error) {
			var diff io.ReadCloser
			if session != "" {
				diff, err = c.SessionDiff(ctx, session, path.Clean(append(args, ".")[0]), kept)
			} else if len(args) == 0 {
				err = errors.New("name a block, or a session with --session")
			} else {
				if diff, err = c.BlockDiff(ctx, args[0]); apierror.IsNotFound(err) {
					err = fmt.Errorf("there is no block %.100q: for a session, add --session before its name", args[0])
				}
			}
			if err != nil {
				return err
			}
			defer diff.Close()
			return printDiff(diff)
		}))
	cmd.Flags().StringVar(&session, "session", "", "make the patch of this session")
	cmd.Flags().BoolVar(&kept, "kept", false, keptUsage)
	return cmd
}

// printDiff gives a pipe the exact bytes, and a terminal only text.
func printDiff(diff io.Reader) error {
	lines := bufio.NewReader(diff)
	if _, err := lines.Peek(1); errors.Is(err, io.EOF) {
		note("No file differs.")
		return nil
	}
	if err := copyText(os.Stdout, lines, display.Text); err != nil {
		return fmt.Errorf("the diff broke off, and is not whole (%w): run it again, and see `countersign doctor` if that goes on", err)
	}
	return nil
}

func (a *app) printEdit(done signals.Edit, err error) error {
	if err != nil {
		return err
	} else if a.json {
		return printJSON(done)
	}
	fmt.Print(display.Edit(done))
	if done.Step.Number > 0 && !done.Step.Purged {
		note("To take this back, run `countersign undo --session %s %d`.", done.Session, done.Step.Number)
	}
	return nil
}

func (a *app) undoCommand() *cobra.Command {
	var session string
	var dryRun bool
	cmd := command("undo BLOCK | --session NAME STEP", "Return a session's files to just before a block, or a step of its log", 1, 1,
		a.as(auth.Operator, func(ctx context.Context, c *client.Client, args []string) error {
			// A block's ID may be all digits, but not so few.
			if step, err := strconv.Atoi(args[0]); err == nil && session != "" && len(args[0]) < 10 {
				return a.printEdit(c.UndoStep(ctx, session, step, dryRun))
			} else if err == nil && len(args[0]) < 4 {
				return fmt.Errorf("a step's number needs its session: run `countersign undo --session NAME %d`", step)
			} else if b, err := c.Get(ctx, args[0]); err == nil && session != "" && b.Session != session {
				return fmt.Errorf("the block %s is not in the session %s: see `countersign session log %[2]s`", b.ID, display.Line(session))
			}
			return a.printEdit(c.UndoBlock(ctx, args[0], dryRun))
		}))
	cmd.Flags().StringVar(&session, "session", "", "the session whose log has the step")
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "only say what would be taken back")
	return cmd
}

func (a *app) removeFileCommand() *cobra.Command {
	var purge bool
	cmd := command("rm SESSION NAME", "Remove a file or folder from a session's workspace", 2, 2, a.as(auth.Operator, func(ctx context.Context, c *client.Client, args []string) error {
		return a.printEdit(c.RemoveFile(ctx, args[0], path.Clean(args[1]), purge))
	}))
	cmd.Flags().BoolVar(&purge, "purge", false, "take it out of the whole history too, for good")
	return cmd
}

func (a *app) recoverCommand() *cobra.Command {
	return command("recover NAME", "Bring back the files from before a session's latest restart or close", 1, 1, a.as(auth.Operator, func(ctx context.Context, c *client.Client, args []string) error {
		return a.printEdit(c.RecoverSession(ctx, args[0]))
	}))
}
