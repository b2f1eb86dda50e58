package cli

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/countersign/countersign/internal/apierror"
	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/client"
	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/signals"
)

func (a *app) openCommand() *cobra.Command {
	cmd := command("open", "Print a one-time link that signs you in to the console and the Temporal UI", 0, 0, a.as(auth.Overseer, func(ctx context.Context, c *client.Client, _ []string) error {
		login, err := client.Fetch[struct{ URL string }](ctx, c, http.MethodPost, "/v1/logins", nil)
		if err != nil {
			return err
		}
		note("This link is yours alone. It works once, within five minutes.")
		return a.print(map[string]string{"url": login.URL}, "%s", login.URL)
	}))
	cmd.PreRunE = func(*cobra.Command, []string) error { return mayApprove() }
	return cmd
}

// answerDelay is how long a block is on screen before an answer counts, so that an answer meant for the previous block is dropped.
const answerDelay = 400 * time.Millisecond

// review is the inbox on a terminal.
type review struct {
	*prompt
	overseer *client.Client
	me       auth.Caller
	// handled holds the blocks that were decided or skipped here.
	handled map[string]bool
}

func (a *app) reviewCommand() *cobra.Command {
	return command("review", "Decide pending blocks one by one, the oldest first", 0, 0, a.as(auth.Overseer, func(ctx context.Context, c *client.Client, _ []string) error {
		r := &review{prompt: openPrompt(false), overseer: c, handled: map[string]bool{}}
		if r.prompt == nil {
			return errors.New("review needs a terminal: without one, use `countersign list`, `show`, `approve` and `deny`")
		}
		var err error
		if r.me, err = c.Me(ctx); err != nil {
			return err
		} else if !r.me.Has(auth.Overseer) {
			return fmt.Errorf("the token of %s may not decide: that needs the role overseer", r.me.Name)
		}
		if err := r.run(ctx); !errors.Is(err, errQuit) && !errors.Is(err, errNoAnswer) && ctx.Err() == nil {
			return err
		}
		return nil
	}))
}

func (r *review) run(ctx context.Context) error {
	idle := false
	for ctx.Err() == nil {
		b, total, err := r.next(ctx)
		switch {
		case err != nil && !apierror.IsTransient(err):
			return err
		case b == nil && !idle:
			note("\nNothing more to decide, except any blocks that you skipped or that wait for others. Waiting for new ones; press Ctrl-C to quit.")
			idle = true
		case b == nil:
			time.Sleep(followPause)
		default:
			if idle {
				fmt.Fprint(os.Stderr, "\a")
			}
			idle = false
			r.handled[b.ID] = true
			err := r.reviewBlock(ctx, *b, total)
			if errors.Is(err, errQuit) || errors.Is(err, errNoAnswer) {
				return err
			}
			if err != nil && ctx.Err() == nil {
				note("%s was not decided: %v", b.ID, err)
			}
		}
	}
	return nil
}

func (r *review) next(ctx context.Context) (*signals.Block, int, error) {
	entries, total, err := r.overseer.Inbox(ctx)
	for _, e := range entries {
		if r.handled[e.ID] || payload.MayApprove(e.Approvers, e.Submitter, r.me.Name, r.me.Groups...) != nil {
			continue
		}
		b, err := r.overseer.Get(ctx, e.ID)
		if err != nil {
			return nil, 0, err
		}
		if b.Status == signals.Pending {
			return &b, total, nil
		}
	}
	return nil, 0, err
}

func (r *review) reviewBlock(ctx context.Context, b signals.Block, total int) error {
	previous, previousErr := r.overseer.Previous(ctx, b.ID)
	alerts, alertsErr := r.overseer.Alerts(ctx, client.AlertFilter{Submitter: b.SubmittedBy}, 500)
	if err := cmp.Or(previousErr, alertsErr); err != nil {
		return err
	}
	var text bytes.Buffer
	fmt.Fprintf(&text, "\n%s\n", styled(os.Stderr, faint, fmt.Sprintf("──── %d waiting ────", total)))
	if b.BatchSize > 1 {
		fmt.Fprintf(&text, "%s\n", styled(os.Stderr, bold, fmt.Sprintf("%d of %d in a reply", b.Position, b.BatchSize)))
	}
	writeBlock(&text, os.Stderr, b)
	alerts = slices.DeleteFunc(alerts, func(alert signals.Alert) bool { return alert.Kind == signals.AlertDenied })
	for _, alert := range alerts[:min(len(alerts), 5)] {
		text.WriteString(display.Table(display.Lines("Open alert", alert.Message)))
	}
	if previous != nil {
		writeAttempt(&text, *previous, b)
	}
	if err := r.page(ctx, text.String()); err != nil {
		return err
	}
	time.Sleep(answerDelay)
	return r.decide(ctx, r.overseer, b, true)
}

func writeAttempt(w *bytes.Buffer, previous, b signals.Block) {
	margin := styled(os.Stderr, faint, "     │ ")
	fmt.Fprintf(w, "\n%s\n", styled(os.Stderr, bold, fmt.Sprintf("The previous attempt, %s, ended %s", previous.ID, previous.Status)))
	for _, line := range display.Failure(previous) {
		fmt.Fprintln(w, margin+line)
	}
	changes := display.Diff(previous.Code, b.Code)
	heading := "Changes since then"
	if len(changes) == 0 {
		heading = "The code has not changed since then"
	}
	fmt.Fprintf(w, "\n%s\n", styled(os.Stderr, bold, heading))
	for _, line := range changes {
		fmt.Fprintln(w, margin+styled(os.Stderr, cmp.Or(map[byte]string{'+': "32", '-': "31"}[line[0]], faint), line))
	}
}

// page shows text a screen at a time, so that no line of it scrolls past unseen before the question.
func (p *prompt) page(ctx context.Context, text string) error {
	width, height, err := term.GetSize(int(os.Stderr.Fd()))
	if err != nil || width < 20 || height < 8 {
		width, height = 80, 24
	}
	rows := 0
	for line := range strings.Lines(text) {
		for line != "" {
			if rows >= height-3 {
				answer, err := p.ask(ctx, "-- Enter for more, q to quit -- ")
				if err != nil {
					return err
				}
				if answer == "q" {
					return errQuit
				}
				p.strayInput = p.strayInput || answer != ""
				rows = 0
			}
			// A line longer than the screen is cut into parts too.
			part := strings.TrimSuffix(display.Cut(line, width*(height-3-rows)), "…")
			if len(line) <= width*(height-3-rows) {
				part = line
			}
			rows += (utf8.RuneCountInString(part)-2)/width + 1
			line = line[len(part):]
			fmt.Fprint(os.Stderr, part)
		}
	}
	return nil
}
