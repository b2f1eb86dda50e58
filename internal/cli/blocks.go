package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/countersign/countersign/internal/apierror"
	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/client"
	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/signals"
)

const (
	defaultLimit = 100
	maxLimit     = 100_000
	followPause  = 500 * time.Millisecond
)

func addLimitFlag(cmd *cobra.Command, limit *int, what string) {
	cmd.Flags().IntVar(limit, "limit", defaultLimit, "the most "+what+" to list")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if *limit < 1 || *limit > maxLimit {
			return errors.New("--limit must be from 1 to 100000")
		}
		return nil
	}
}

// follow repeats look until the command is interrupted. It rides out a restart of the server.
func follow(ctx context.Context, look func() error) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(followPause):
		}
		if err := look(); err != nil && ctx.Err() == nil && !apierror.IsTransient(err) {
			return err
		}
	}
}

func (a *app) listCommand() *cobra.Command {
	var filter client.Filter
	var statusName string
	var limit int
	var following bool
	cmd := command("list", "List blocks, the newest last", 0, 0, a.as(auth.Overseer, func(ctx context.Context, c *client.Client, _ []string) error {
		filter.Status = signals.Status(strings.ToLower(statusName))
		since := time.Now()
		entries, more, err := c.List(ctx, filter, limit)
		if err != nil {
			return err
		} else if more {
			note("There are more than %d: raise --limit, or filter.", limit)
		}
		if err := a.printEntries(ctx, c, slices.Clone(entries), "No blocks.", "ID STATUS AGE SUBMITTER SESSION LANGUAGE CODE"); err != nil || !following {
			return err
		}
		return follow(ctx, func() error {
			// A listing lags, so each look overlaps the last.
			filter.ActiveSince = since.Add(-10 * time.Second)
			started := time.Now()
			now, _, err := c.List(ctx, filter, maxLimit)
			if err != nil {
				return err
			}
			seen := map[string]signals.Status{}
			for _, e := range entries {
				seen[e.ID] = e.Status
			}
			entries, since = now, started
			return a.printEntries(ctx, c, slices.DeleteFunc(slices.Clone(now), func(e signals.Entry) bool { return seen[e.ID] == e.Status }), "", "")
		})
	}))
	cmd.Flags().StringVar(&statusName, "status", "", "only blocks with this status, such as pending")
	cmd.Flags().StringVar(&filter.Session, "session", "", "only blocks of this session")
	cmd.Flags().StringVar(&filter.Submitter, "submitter", "", "only blocks of this agent")
	addLimitFlag(cmd, &limit, "blocks")
	cmd.Flags().BoolVarP(&following, "follow", "f", false, "go on printing blocks as they arrive or change")
	return cmd
}

func (a *app) printEntries(ctx context.Context, c *client.Client, entries []signals.Entry, none, header string) error {
	slices.SortFunc(entries, func(x, y signals.Entry) int { return x.SubmittedAt.Compare(y.SubmittedAt) })
	if a.json {
		blocks := make([]signals.Block, len(entries))
		group, ctx := errgroup.WithContext(ctx)
		group.SetLimit(8)
		for i, entry := range entries {
			group.Go(func() (err error) {
				blocks[i], err = c.Get(ctx, entry.ID)
				return err
			})
		}
		if err := group.Wait(); err != nil {
			return err
		}
		return printRows(a, blocks, "", "", nil)
	}
	return printRows(a, entries, none, header, func(e signals.Entry) []string {
		return []string{e.ID, string(e.Status), age(e.SubmittedAt), e.Submitter, e.Session, e.Language, e.Preview}
	})
}

func (a *app) showCommand() *cobra.Command {
	var wait, uses bool
	cmd := command("show ID", "Show a block: its code, sandbox, decision and output", 1, 1, a.as(auth.Overseer, func(ctx context.Context, c *client.Client, args []string) error {
		get := c.Get
		if wait {
			get = c.GetPatiently
		}
		b, err := get(ctx, args[0])
		if err != nil {
			return err
		}
		// A pipe gets the block's output and nothing else, whether or not the block has finished.
		if piped := !isTerminal(os.Stdout); wait && (piped || !b.Status.Finished()) {
			if !a.json && !piped {
				writeBlock(os.Stdout, os.Stdout, b)
				fmt.Println()
			}
			var output outputWriter
			if b, err = a.report(ctx, c, b.ID, &output); err == nil && b.Reason == "" && !a.json && isTerminal(os.Stderr) {
				note("%s %s.", b.ID, b.Status)
			}
			return cmp.Or(err, output.exit(), exitFor(b))
		}
		if a.json {
			err = printJSON(b)
		} else if writeBlock(os.Stdout, os.Stdout, b); b.Status == signals.Pending {
			if uses {
				err = showUsedFiles(ctx, c, b)
			}
			suggestDecisions(ctx, c, b)
		}
		if wait {
			return cmp.Or(err, exitFor(b))
		}
		return err
	}))
	cmd.Flags().BoolVar(&wait, "wait", false, "print its output as it comes, and exit as the block does; a pipe gets only the output")
	cmd.Flags().BoolVar(&uses, "uses", false, "also print the workspace's files that a waiting block would run")
	return cmd
}

func showUsedFiles(ctx context.Context, c *client.Client, b signals.Block) error {
	for _, use := range b.Uses {
		if use.Why == signals.UseOverwritten || use.SHA256 == "" || use.Size > signals.MaxCode {
			continue
		}
		contents, err := c.UsedFile(ctx, b.ID, use.Name)
		if err != nil {
			return err
		}
		text, err := io.ReadAll(contents)
		if contents.Close(); err != nil {
			return err
		}
		fmt.Printf("\n%s\n\n", styled(os.Stdout, bold, display.Line(use.Name)))
		writeCode(os.Stdout, os.Stdout, sourceLines(string(text)))
	}
	return nil
}

// suggestDecisions prints the commands that decide a pending block, or why the caller's approval would not count.
func suggestDecisions(ctx context.Context, c *client.Client, b signals.Block) {
	toRun := fmt.Sprintf("countersign approve %s --digest %s", b.ID, shortDigest(b))
	if me, err := c.Me(ctx); err == nil && me.Has(auth.Overseer) {
		if refusal := payload.MayApprove(b.Approvers, b.SubmittedBy, me.Name, me.Groups...); refusal != nil {
			toRun = refusal.Error()
		}
	}
	note("\nTo run it:     %s\nTo refuse it:  countersign deny %s --reason TEXT", toRun, b.ID)
}

// confirm reports a request that was sent to a block. With --json it prints the block as it then stands.
func (a *app) confirm(ctx context.Context, c *client.Client, id, done string) error {
	if !a.json {
		return a.print(nil, "%s %s.", done, id)
	}
	b, err := c.Get(ctx, id)
	if err != nil {
		return err
	}
	return printJSON(b)
}

// mayApprove keeps a script, such as an agent's, from picking up the overseer's token file by accident.
func mayApprove() error {
	if os.Getenv("COUNTERSIGN_TOKEN") == "" && !isTerminal(os.Stdin) {
		return errors.New("approving takes the overseer's token file only on a terminal: run this in one, or set COUNTERSIGN_TOKEN to an overseer's token")
	}
	return nil
}

// noteMissingApprovals tells a person who has just approved a block if it needs others too.
func noteMissingApprovals(ctx context.Context, c *client.Client, id string) {
	if b, err := c.Get(ctx, id); err == nil && b.Approvers != nil && len(b.Approvers.ApprovedBy) < b.Approvers.Needed && !b.Status.Finished() {
		note("It runs once others have approved it too. Approvals: %s.", display.Approvals(b.Approvers))
	}
}

func (a *app) approveCommand() *cobra.Command {
	var d signals.Decision
	cmd := command("approve ID --digest D", "Let one block run", 1, 1, a.as(auth.Overseer, func(ctx context.Context, c *client.Client, args []string) error {
		if err := c.Approve(ctx, args[0], d); err != nil {
			return err
		}
		noteMissingApprovals(ctx, c, args[0])
		return a.confirm(ctx, c, args[0], "Approved")
	}))
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if d.Digest == "" {
			return errors.New("--digest is needed, to tie the approval to what you read: `countersign show` gives it with the code")
		}
		return mayApprove()
	}
	cmd.Flags().StringVar(&d.Digest, "digest", "", "the block's digest, or 12 or more of its leading digits")
	cmd.Flags().StringVar(&d.Reason, "reason", "", "why, for the record")
	return cmd
}

func (a *app) denyCommand() *cobra.Command {
	var reason string
	cmd := command("deny ID", "Refuse one block, or stop it if it has started", 1, 1, a.as(auth.Overseer, func(ctx context.Context, c *client.Client, args []string) error {
		if err := c.Deny(ctx, args[0], reason); err != nil {
			return err
		}
		return a.confirm(ctx, c, args[0], "Denied")
	}))
	cmd.Flags().StringVar(&reason, "reason", "", "why, for the submitter and the record")
	return cmd
}

func (a *app) cancelCommand() *cobra.Command {
	return command("cancel ID", "Cancel a block, at whatever stage", 1, 1, a.as(auth.Overseer, func(ctx context.Context, c *client.Client, args []string) error {
		if err := c.Cancel(ctx, args[0]); err != nil {
			return err
		}
		b, err := c.Wait(ctx, args[0])
		if err != nil {
			return err
		} else if b.Status != signals.Cancelled {
			return a.print(b, "%s had finished already, as %s.", b.ID, b.Status)
		}
		return a.print(b, "Cancelled %s (ran: %s).", b.ID, b.Ran)
	}))
}
