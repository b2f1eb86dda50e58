package cli

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/countersign/countersign/internal/audit"
	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/client"
	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/signals"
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

func (r records) page(ctx context.Context, query url.Values) (receipts []audit.Receipt, err error) {
	var answer struct{ Receipts []audit.Row }
	switch filter, invalid := audit.ParseFilter(query); {
	case invalid != nil:
		return nil, invalid
	case r.store != nil:
		answer.Receipts, err = r.store.Log(ctx, filter)
	case filter.Entries != "":
		chain, err := client.Fetch[struct{ Entries []audit.Receipt }](ctx, r.server, http.MethodGet, "/v1/chain", query)
		return chain.Entries, err
	default:
		answer, err = client.Fetch[struct{ Receipts []audit.Row }](ctx, r.server, http.MethodGet, "/v1/receipts", query)
	}
	for _, row := range answer.Receipts {
		receipts = append(receipts, row.Receipt)
	}
	return receipts, err
}

// each visits every page of the matching receipts, from the first or from the query's "after", which it moves on.
func (r records) each(ctx context.Context, query url.Values, visit func([]audit.Receipt) error) error {
	query.Set("limit", strconv.Itoa(audit.MaxPage))
	for query.Set("after", cmp.Or(query.Get("after"), "0")); ; {
		rows, err := r.page(ctx, query)
		if err != nil {
			return err
		} else if len(rows) > 0 {
			query.Set("after", strconv.FormatInt(rows[len(rows)-1].Seq, 10))
		}
		if err := visit(rows); err != nil || len(rows) < audit.MaxPage {
			return err
		}
	}
}

func (r records) export(ctx context.Context, id, run string) (audit.Export, error) {
	if r.store != nil {
		return r.store.Export(ctx, id, run)
	}
	if err := signals.CheckName("block", id); err != nil {
		return audit.Export{}, err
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
		count, err := a.prune(ctx, r, until, before)
		if err != nil {
			return err
		}
		return a.print(map[string]int64{"pruned": count}, "Removed the histories of %s.", display.Count(int(count), "block"))
	}))
	prune.Flags().StringVar(&until, "until", "", "blocks that finished before this date, or this long ago")
	return parent("audit", "Find, export and verify the receipts of finished blocks", a.auditLogCommand(), a.auditEventsCommand(), a.auditShowCommand(), a.auditTraceCommand(), export, a.auditReplayCommand(), a.auditVerifyCommand(), prune)
}

// prune removes the histories from before a time. A server is given that as it was typed, and reads it by its own clock.
func (a *app) prune(ctx context.Context, r records, until string, before time.Time) (int64, error) {
	if r.server != nil {
		done, err := client.Fetch[struct{ Pruned int64 }](ctx, r.server, http.MethodDelete, "/v1/histories", url.Values{"until": {until}})
		return done.Pruned, err
	}
	signer, err := auth.LoadSigner(a.dir.Path(auth.KeyFolder))
	if err != nil {
		return 0, err
	}
	recorder := &audit.Recorder{Store: r.store, Signer: signer}
	request := audit.Event{ID: rand.Text(), At: time.Now().UTC(), Kind: "prune_requested", By: auth.LocalUser(), Detail: "from before " + before.UTC().Format(time.RFC3339)}
	if err := recorder.Note(ctx, request); err != nil {
		return 0, fmt.Errorf("nothing was done, because the prune cannot be put on record: %w", err)
	}
	count, err := r.store.Prune(ctx, before)
	if err != nil {
		return count, err
	}
	done := audit.Pruning(count, before)
	done.ID, done.By = request.ID+" outcome", request.By
	return count, recorder.Note(ctx, done)
}

// chainCommand makes a command that lists part of the chain. narrow completes its query, given whether all of it is wanted.
func (a *app) chainCommand(use, short string, filters map[string]string, narrow func(query url.Values, whole bool) error) *cobra.Command {
	values := map[string]*string{}
	var limit int
	var all, following bool
	cmd := command(use, short, 0, 0, a.withRecords(func(ctx context.Context, r records, _ []string) error {
		query := url.Values{}
		for name, value := range values {
			if *value != "" {
				query.Set(name, *value)
			}
		}
		whole, none := all || following || query.Has("after"), "No receipts."
		if err := narrow(query, whole); err != nil {
			return err
		} else if following || query.Has("entries") {
			none = ""
		}
		show := func(rows []audit.Receipt) error {
			return a.printChain(rows, query.Get("entries") == audit.OnlyEvents, none)
		}
		if whole {
			if err := r.each(ctx, query, show); err != nil || !following {
				return err
			}
			return follow(ctx, func() error { return r.each(ctx, query, show) })
		} else if query.Set("limit", strconv.Itoa(limit)); limit < 1 || limit > audit.MaxPage {
			return fmt.Errorf("--limit must be from 1 to %d: for more, use --all", audit.MaxPage)
		}
		rows, err := r.page(ctx, query)
		if err != nil {
			return err
		} else if len(rows) == limit {
			note("These are the latest %d: for more, use --limit or --all.", limit)
		}
		slices.Reverse(rows)
		return show(rows)
	}))
	filters["since"], filters["until"] = "from this time on (UTC), or this long ago, such as 2026-03-01 or 30d", "before this time"
	filters["after"] = "after this seq, as a cursor"
	for name, usage := range filters {
		values[name] = cmd.Flags().String(name, "", "only those "+usage)
	}
	cmd.Flags().IntVar(&limit, "limit", defaultLimit, "the most to list")
	cmd.Flags().BoolVar(&all, "all", false, "list every match")
	cmd.Flags().BoolVarP(&following, "follow", "f", false, "list every match, and then each new one")
	return cmd
}

func (a *app) auditEventsCommand() *cobra.Command {
	return a.chainCommand("events", "List administrative acts, the newest last", map[string]string{"person": "done by this name"}, func(query url.Values, _ bool) error {
		query.Set("entries", audit.OnlyEvents)
		return nil
	})
}

func (a *app) auditLogCommand() *cobra.Command {
	filters := map[string]string{
		"person": "submitted or decided by this name", "session": "in this session", "status": "with this status",
		"sha256": "that were given or made a file with this hash", "file": "that were given or made a file with this local file's hash",
	}
	cmd := a.chainCommand("log", "List receipts, the newest last. With --json and no filter, --all and --follow give the whole chain, events too", filters, func(query url.Values, whole bool) error {
		if isUnfiltered := len(query) == 0 || len(query) == 1 && query.Has("after"); whole && a.json && isUnfiltered {
			query.Set("entries", audit.AllEntries)
		} else if query.Has("file") {
			sum, err := hashFile(os.Open, query.Get("file"))
			if err != nil {
				return fmt.Errorf("--file: %w", err)
			}
			query.Del("file")
			query.Set("sha256", sum)
		}
		return nil
	})
	cmd.MarkFlagsMutuallyExclusive("file", "sha256")
	return cmd
}

func hashFile(open func(string) (*os.File, error), name string) (string, error) {
	f, err := open(name)
	if err != nil {
		return "", err
	}
	defer f.Close()
	h := sha256.New()
	_, err = io.Copy(h, f)
	return fmt.Sprintf("%x", h.Sum(nil)), err
}

func (a *app) printChain(receipts []audit.Receipt, areEvents bool, none string) error {
	if areEvents {
		return printRows(a, receipts, none, "SEQ TIME KIND BY SESSION NAME DETAIL", func(r audit.Receipt) []string {
			e := *cmp.Or(r.Event, &audit.Event{})
			if e.Token != nil {
				e.Detail = auth.JoinRoles(e.Token.Roles, ",")
			}
			return []string{strconv.FormatInt(r.Seq, 10), display.Time(e.At), e.Kind, e.By, e.Session, cmp.Or(e.Name, e.Block), e.Detail}
		})
	}
	return printRows(a, receipts, none, "SEQ ID FINISHED STATUS SUBMITTER DECIDER SESSION", func(r audit.Receipt) []string {
		deciders := r.DecidedBy
		if r.Denial == nil && len(r.Approvals) > 1 {
			deciders = strings.Join(r.Approvers.ApprovedBy, ",")
		}
		return []string{strconv.FormatInt(r.Seq, 10), r.ID, display.Time(r.FinishedAt), string(r.Status), r.SubmittedBy, deciders, r.Session}
	})
}
