package cli

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/countersign/countersign/internal/audit"
	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/client"
	"github.com/countersign/countersign/internal/display"
)

// records is the server's receipts or, with none running, the data directory's.
type records struct {
	server *client.Client
	store  *audit.Store
}

func (a *app) withRecords(do func(context.Context, records, []string) error) func(context.Context, []string) error {
	return func(ctx context.Context, args []string) error {
		c, err := a.dial(auth.Operator)
		if err == nil {
			defer c.Close()
			return do(ctx, records{server: c}, args)
		} else if _, statErr := os.Stat(a.dir.Path(audit.StoreFile)); !errors.Is(err, client.ErrNoServer) || statErr != nil {
			return err
		}
		store, err := audit.OpenStore(a.dir.Path(audit.StoreFile))
		if err != nil {
			return err
		}
		defer store.Close()
		return do(ctx, records{store: store}, args)
	}
}

func (r records) page(ctx context.Context, query url.Values) ([]audit.Row, error) {
	filter, err := audit.ParseFilter(query)
	if err != nil {
		return nil, err
	} else if r.store != nil {
		return r.store.Log(ctx, filter)
	}
	page, err := client.Fetch[struct{ Receipts []audit.Row }](ctx, r.server, http.MethodGet, "/v1/receipts", query)
	return page.Receipts, err
}

// each visits every page of the matching receipts, from the first.
func (r records) each(ctx context.Context, query url.Values, visit func([]audit.Row) error) error {
	query.Set("limit", strconv.Itoa(audit.MaxPage))
	for query.Set("after", "0"); ; {
		rows, err := r.page(ctx, query)
		if err != nil {
			return err
		} else if err := visit(rows); err != nil || len(rows) < audit.MaxPage {
			return err
		}
		query.Set("after", strconv.FormatInt(rows[len(rows)-1].Receipt.Seq, 10))
	}
}

func (r records) export(ctx context.Context, id, run string) (audit.Export, error) {
	if r.store != nil {
		return r.store.Export(ctx, id, run)
	}
	return client.Fetch[audit.Export](ctx, r.server, http.MethodGet, "/v1/blocks/"+id+"/export", url.Values{"run": {run}})
}

func (a *app) auditCommand() *cobra.Command {
	var run, until string
	export := command("export ID", "Print a finished block's history and receipt, as JSON that Temporal's tools read", 1, 1, a.withRecords(func(ctx context.Context, r records, args []string) error {
		e, err := r.export(ctx, args[0], run)
		if err != nil {
			return err
		}
		return printJSON(e)
	}))
	export.Flags().StringVar(&run, "run", "", "the run of a workflow that was reset (default: its first)")

	prune := command("prune --until TIME", "Remove the kept code and output of old blocks. Their receipts stay, and so does Temporal's copy until its retention ends", 0, 0, a.withRecords(func(ctx context.Context, r records, _ []string) error {
		before, err := audit.ParseTime(until)
		if err != nil || before.IsZero() {
			return cmp.Or(err, errors.New("--until is needed, such as 2026-03-01 or 400d"))
		}
		var done struct {
			Pruned int64 `json:"pruned"`
		}
		if r.store != nil {
			done.Pruned, err = r.store.Prune(ctx, before)
		} else {
			var answer json.RawMessage
			if answer, err = client.Fetch[json.RawMessage](ctx, r.server, http.MethodDelete, "/v1/histories", url.Values{"until": {until}}); err == nil {
				err = json.Unmarshal(answer, &done)
			}
		}
		if err != nil {
			return err
		}
		return a.print(done, "Removed the histories of %s.", display.Count(int(done.Pruned), "block"))
	}))
	prune.Flags().StringVar(&until, "until", "", "blocks that finished before this date, or this long ago")
	return parent("audit", "Find, export and verify the receipts of finished blocks", a.auditLogCommand(), a.auditShowCommand(), a.auditTraceCommand(), export, a.auditReplayCommand(), a.auditVerifyCommand(), prune)
}

func (a *app) auditLogCommand() *cobra.Command {
	filters := map[string]*string{}
	var file string
	var limit int
	var all bool
	cmd := command("log", "List receipts, the newest last", 0, 0, a.withRecords(func(ctx context.Context, r records, _ []string) error {
		query := url.Values{"limit": {strconv.Itoa(limit)}}
		for name, value := range filters {
			query.Set(name, *value)
		}
		if file != "" {
			sum, err := hashFile(file)
			if err != nil {
				return fmt.Errorf("--file: %w", err)
			}
			query.Set("sha256", sum)
		}
		if all {
			return r.each(ctx, query, a.printReceipts)
		} else if limit < 1 || limit > audit.MaxPage {
			return fmt.Errorf("--limit must be from 1 to %d: for more, use --all", audit.MaxPage)
		}
		rows, err := r.page(ctx, query)
		if err != nil {
			return err
		} else if len(rows) == limit {
			note("These are the latest %d: for more, use --limit or --all.", limit)
		}
		slices.Reverse(rows)
		return a.printReceipts(rows)
	}))
	for name, usage := range map[string]string{
		"since": "finished at or after this time (UTC), or this long ago, such as 2026-03-01 or 30d", "until": "finished before this time",
		"person": "submitted or decided by this name", "session": "in this session", "status": "with this status",
		"sha256": "that was given or made a file with this hash",
	} {
		filters[name] = cmd.Flags().String(name, "", "only blocks "+usage)
	}
	cmd.Flags().StringVar(&file, "file", "", "as --sha256, with the hash of this local file")
	cmd.MarkFlagsMutuallyExclusive("file", "sha256")
	cmd.Flags().IntVar(&limit, "limit", defaultLimit, "the most receipts to list")
	cmd.Flags().BoolVar(&all, "all", false, "list every match; with --json and no filter, that is the chain")
	return cmd
}

func hashFile(path string) (string, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	h := sha256.New()
	_, err = io.Copy(h, f)
	return fmt.Sprintf("%x", h.Sum(nil)), err
}

func (a *app) printReceipts(rows []audit.Row) error {
	receipts := make([]audit.Receipt, len(rows))
	for i, row := range rows {
		receipts[i] = row.Receipt
	}
	return printRows(a, receipts, "No receipts.", "SEQ ID FINISHED STATUS SUBMITTER DECIDER SESSION", func(r audit.Receipt) []string {
		deciders := r.DecidedBy
		if r.Denial == nil && len(r.Approvals) > 1 {
			deciders = strings.Join(r.Approvers.ApprovedBy, ",")
		}
		return []string{strconv.FormatInt(r.Seq, 10), r.ID, display.Time(r.FinishedAt), string(r.Status), r.SubmittedBy, deciders, r.Session}
	})
}
