package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/countersign/countersign/internal/apierror"
	"github.com/countersign/countersign/internal/audit"
	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/client"
	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/signals"
)

func (a *app) auditShowCommand() *cobra.Command {
	return command("show ID", "Print a finished block's code and output from the record. It needs no server", 1, 1, a.withRecords(func(ctx context.Context, r records, args []string) error {
		export, err := r.export(ctx, args[0], "")
		if err != nil {
			return err
		}
		state, err := export.State()
		if err != nil {
			return err
		} else if a.json {
			return printJSON(state.Whole())
		}
		writeBlock(os.Stdout, os.Stdout, state.Whole())
		return nil
	}))
}

// receipts returns every receipt that matches, the oldest first.
func (r records) receipts(ctx context.Context, query url.Values) (found []audit.Receipt, err error) {
	err = r.each(ctx, query, func(page []audit.Receipt) error {
		found = append(found, page...)
		return nil
	})
	return found, err
}

// fileHash returns the hash of a local file, or the argument itself if that is one and names no file.
func fileHash(fileOrHash string) (string, error) {
	sum, err := hashFile(os.Open, fileOrHash)
	if _, notHash := audit.ParseFilter(url.Values{"sha256": {fileOrHash}}); err != nil && notHash == nil && fileOrHash != "" {
		return strings.ToLower(fileOrHash), nil
	} else if errors.Is(err, fs.ErrNotExist) {
		return "", fmt.Errorf("%w: give the path of your copy of the file, or its SHA-256", err)
	}
	return sum, err
}

func (a *app) auditTraceCommand() *cobra.Command {
	return command("trace FILE|SHA256", "List the blocks and uploads that led up to a file, with their people", 1, 1, a.withRecords(func(ctx context.Context, r records, args []string) error {
		sum, err := fileHash(args[0])
		if err != nil {
			return err
		}
		naming, err := r.receipts(ctx, url.Values{"sha256": {sum}})
		if err != nil {
			return err
		}
		steps, err := audit.Trace(sum, naming, func(session string) ([]audit.Receipt, error) {
			return r.receipts(ctx, url.Values{"session": {session}})
		})
		if err != nil {
			return err
		}
		return printRows(a, steps, "", "SESSION WHAT BY APPROVER STATUS FILES", func(s audit.TraceStep) []string {
			what := "upload"
			if s.Block != "" {
				what = "block " + s.Block
			}
			return []string{s.Session, what, s.By, s.ApprovedBy, string(s.Status), display.Files(s.Files, 0)}
		})
	}))
}

func (a *app) fetchFileCommand() *cobra.Command {
	var force bool
	cmd := command("fetch SHA256 LOCAL", "Download a file that a block made by its hash, while it is kept", 2, 2, a.as(auth.Operator, func(ctx context.Context, c *client.Client, args []string) error {
		receipts, err := records{server: c}.receipts(ctx, url.Values{"sha256": {args[0]}})
		if err != nil {
			return err
		}
		err = errors.New("no block made a file with that hash: see `countersign audit log`")
		for _, receipt := range slices.Backward(receipts) {
			if at := slices.IndexFunc(receipt.Files, func(f signals.File) bool { return strings.EqualFold(f.SHA256, args[0]) }); at >= 0 {
				if err = a.getFile(blockFiles(ctx, c, receipt.ID), receipt.Files[at].Name, args[1], force); !apierror.IsNotFound(err) {
					break
				}
			}
		}
		return err
	}))
	cmd.Flags().BoolVar(&force, "force", false, forceUsage)
	return cmd
}
