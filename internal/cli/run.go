package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"
	"mvdan.cc/sh/v3/syntax"

	"github.com/countersign/countersign/internal/apierror"
	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/client"
	"github.com/countersign/countersign/internal/retry"
	"github.com/countersign/countersign/signals"
)

// cleanupTimeout limits how long an interrupted run spends cancelling its blocks and closing its own session.
const cleanupTimeout = 30 * time.Second

// runCommand is one "countersign run".
type runCommand struct {
	*app
	submission
	put   []string
	out   string
	force bool
	// unsaved is set if the session has files that --out could not save.
	unsaved bool

	orchestrator *client.Client
	// prompt is set if this terminal decides the blocks.
	prompt *prompt
	output outputWriter
}

func (a *app) runCommand() *cobra.Command {
	r := &runCommand{app: a}
	cmd := command("run FILE|-", "Submit code, wait for its approval, and print its output", 1, 1, r.run)
	r.addFlags(cmd)
	cmd.Long += "\n\nWith no server running, it starts one for the duration and asks on the terminal."
	cmd.Flags().StringArrayVar(&r.put, "put", nil, "file or folder to upload first, as the operator (repeatable)")
	cmd.Flags().StringVar(&r.out, "out", "", "folder into which to download the files that the blocks made, as the operator")
	cmd.Flags().BoolVar(&r.force, "force", false, "with --out, "+forceUsage)
	return cmd
}

func (r *runCommand) run(ctx context.Context, args []string) (err error) {
	if err := r.read(args[0]); err != nil {
		return err
	}
	uploads, err := r.checkFiles()
	if err != nil {
		return err
	}
	temporary, stop, err := r.ensureServer(ctx, r.submission)
	if err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, stop()) }()
	if r.orchestrator, err = r.dial(auth.Orchestrator); err != nil {
		return err
	}
	defer r.orchestrator.Close()
	if err := r.split(ctx, r.orchestrator); err != nil {
		return err
	}
	if temporary {
		r.prompt = openPrompt(args[0] == "-")
	}

	var operator *client.Client
	if len(r.put) > 0 || r.out != "" {
		if operator, err = r.dial(auth.Operator); err != nil {
			return err
		}
		defer operator.Close()
	}
	if r.ID, err = r.orchestrator.NewID(ctx, r.Key); err != nil {
		return err
	}
	// If the idempotency key was used before, the run only finds its existing blocks. Uploading again would overwrite
	// the files that they made.
	earlier, err := r.orchestrator.Get(ctx, r.ID)
	repeated := err == nil
	if !repeated && !apierror.IsNotFound(err) {
		return err
	}
	// The run opens a session of its own to move files. It also does so for several blocks on a temporary
	// server, which would not stay up long enough to close the batch's session.
	ownSession := signals.RunSessionPrefix + r.ID
	needsSession := operator != nil || temporary && len(r.Blocks) > 1
	if r.Session == "" && (earlier.Session == ownSession || !repeated && needsSession) {
		r.Session = ownSession
		if !repeated {
			if _, err := r.orchestrator.OpenSession(ctx, r.Session, r.Profile); err != nil {
				return err
			}
		}
		defer r.closeSession(ctx)
	}
	if len(uploads) > 0 && repeated {
		note("The key was used before, so nothing is uploaded again.")
	} else if len(uploads) > 0 {
		if err := r.upload(ctx, operator, uploads); err != nil {
			return err
		}
	}
	blocks, err := r.runBlocks(ctx)
	if err == nil && r.out != "" && ctx.Err() == nil {
		err = r.downloadResults(ctx, operator, r.Session, blocks, &destination{dir: r.out, force: r.force})
		if r.unsaved = err != nil && !apierror.IsConflict(err); r.unsaved { // a conflict means that the session has closed
			err = fmt.Errorf("%w\nThe session %s still has the files. With a server running, `countersign files get %[2]s . FOLDER` saves them, "+
				"and `countersign session close %[2]s` deletes them", err, r.Session)
		}
	}
	return cmp.Or(err, r.output.exit(), exitFor(blocks...))
}

// checkFiles finds what is wrong with --put and --out before anyone is asked.
func (r *runCommand) checkFiles() (uploads []upload, err error) {
	for _, local := range r.put {
		found, err := findUpload(local, "", r.put...)
		if err != nil {
			return nil, fmt.Errorf("--put: %w", err)
		}
		uploads = append(uploads, found)
	}
	sources := map[string]string{}
	for _, u := range uploads {
		for name, local := range u.fileNames() {
			if other, taken := sources[name]; taken && other != local {
				return nil, fmt.Errorf("--put: %s and %s would both be %s in the workspace: rename one", other, local, name)
			}
			sources[name] = local
		}
	}
	if r.out != "" {
		if err := os.MkdirAll(r.out, 0o755); err != nil {
			return nil, fmt.Errorf("--out: %w", err)
		}
	}
	return uploads, nil
}

func (r *runCommand) upload(ctx context.Context, operator *client.Client, uploads []upload) error {
	// Open the session only if its name is new. A closed session must not be reopened as an empty one.
	_, err := r.orchestrator.Session(ctx, r.Session)
	if apierror.IsNotFound(err) {
		_, err = r.orchestrator.OpenSession(ctx, r.Session, r.Profile)
	}
	if err != nil {
		return err
	}
	for _, u := range uploads {
		if _, err := u.send(ctx, operator, r.Session); err != nil {
			return err
		}
	}
	return nil
}

func (r *runCommand) closeSession(ctx context.Context) {
	if r.unsaved {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
	defer cancel()
	err := retry.For(ctx, handover, func() error {
		_, err := r.orchestrator.CloseSession(ctx, r.Session)
		return err
	})
	if err != nil {
		note("The session %s could not be closed (%v): run `countersign session close %[1]s`.", r.Session, err)
	}
}

// runBlocks submits the blocks and reports each in turn. An interrupt cancels them.
func (r *runCommand) runBlocks(ctx context.Context) ([]signals.Block, error) {
	blocks, err := r.orchestrator.Submit(ctx, r.Request)
	if err == nil && r.prompt == nil {
		r.printApprovalHint(blocks)
	}
	done := 0
	for ; err == nil && done < len(blocks); done++ {
		blocks[done], err = r.finish(ctx, blocks[done])
		if err != nil {
			break
		}
	}
	if err == nil {
		return blocks, nil
	}
	uncancellable, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
	defer cancel()
	for _, b := range blocks[done:] {
		cancelErr := retry.For(uncancellable, handover, func() error { return r.orchestrator.Cancel(uncancellable, b.ID) })
		if cancelErr != nil {
			return blocks, fmt.Errorf("the block %s could not be cancelled, and may still run: %w", b.ID, cancelErr)
		}
	}
	for _, b := range blocks[done:] {
		_, _ = r.report(uncancellable, r.orchestrator, b.ID, &r.output) // the earlier error is the one to return
		r.output = outputWriter{}
	}
	return blocks, err
}

func (r *runCommand) finish(ctx context.Context, b signals.Block) (signals.Block, error) {
	if r.prompt != nil && b.Status == signals.Pending {
		if err := r.ask(ctx, b); err != nil {
			return b, err
		}
	}
	finished, err := r.report(ctx, r.orchestrator, b.ID, &r.output)
	if err != nil {
		return b, err
	}
	if finished.Status != signals.Succeeded {
		r.prompt = nil // the rest are being skipped
	}
	return finished, nil
}

func (r *runCommand) ask(ctx context.Context, b signals.Block) error {
	target := r.target(auth.Overseer)
	target.Token = "" // COUNTERSIGN_TOKEN is the submitter's
	overseer, err := client.Dial(target)
	if err != nil {
		return err
	}
	defer overseer.Close()
	writeBlock(os.Stderr, os.Stderr, b)
	return r.prompt.decide(ctx, overseer, b, false)
}

func (r *runCommand) printApprovalHint(blocks []signals.Block) {
	name := "countersign"
	if r.data != "" || os.Getenv("COUNTERSIGN_DATA") != "" {
		dir, _ := syntax.Quote(string(r.dir), syntax.LangBash) // it fails only for a NUL, which no path has
		name += " --data " + dir
	}
	for _, b := range blocks {
		// A caller with a token of its own may be an agent, which is not told how to approve.
		if b.Status == signals.Pending && os.Getenv("COUNTERSIGN_TOKEN") != "" {
			note("Block %s awaits a person, at %s/console/blocks/%[1]s", b.ID, r.orchestrator.Address())
		} else if b.Status == signals.Pending {
			note("Block %s awaits approval. In another terminal:\n  %s show %[1]s\n  %[2]s approve %[1]s --digest %[3]s", b.ID, name, shortDigest(b))
		}
	}
}
