package console

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/countersign/countersign/internal/client"
	"github.com/countersign/countersign/signals"
)

const (
	// fresh is how long a listing is shared before Temporal is asked again.
	fresh = time.Second
	// maxAlerts is how many open alerts the console reads.
	maxAlerts = 20_000
)

// listings shares Temporal's answers between all pages, so that the calls do not grow with the tabs that are open.
// Everyone who can sign in may read everything, so one person's answer will do for another.
type listings struct {
	mu      sync.Mutex
	answers map[any]*answer
	inbox   client.Inbox
}

type answer struct {
	done  chan struct{}
	value any
	err   error
	// until is zero while the answer is awaited.
	until time.Time
}

// shared returns what fetch last gave for the key, for as long as that said it may be kept.
func shared[T any](ctx context.Context, l *listings, key any, fetch func(context.Context) (T, time.Duration, error)) (T, error) {
	l.mu.Lock()
	a := l.answers[key]
	isStale := func(_ any, a *answer) bool { return !a.until.IsZero() && time.Now().After(a.until) }
	if a == nil || isStale(key, a) {
		if maps.DeleteFunc(l.answers, isStale); l.answers == nil {
			l.answers = map[any]*answer{}
		}
		a = &answer{done: make(chan struct{})}
		l.answers[key] = a
		go func() {
			defer close(a.done)
			// Others wait for it too, so it goes on if this caller leaves.
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 30*time.Second)
			defer cancel()
			value, keep, err := fetch(ctx)
			if err != nil {
				keep = fresh
			}
			l.mu.Lock()
			defer l.mu.Unlock()
			a.value, a.err, a.until = value, err, time.Now().Add(keep)
		}()
	}
	l.mu.Unlock()
	select {
	case <-a.done:
		return a.value.(T), a.err
	case <-ctx.Done():
		return *new(T), ctx.Err()
	}
}

// forget has a listing read again, after an action that changes it.
func (l *listings) forget(key any) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.answers, key)
}

// The keys of the listings that have no parameter.
const (
	unfinishedKey = "unfinished"
	troubleKey    = "trouble"
	sessionsKey   = "sessions"
)

// board is the unfinished blocks, the oldest first. It must not be changed.
type board struct {
	entries []signals.Entry
	// pending counts the pending blocks. Unless the board is whole, it has only the oldest of them.
	pending int
	whole   bool
}

// board returns the unfinished blocks of a filter.
func (c *Console) board(ctx context.Context, f client.Filter) (board, error) {
	all, err := shared(ctx, &c.listings, unfinishedKey, func(ctx context.Context) (board, time.Duration, error) {
		entries, whole, err := c.Client.Unfinished(ctx)
		if !whole {
			return board{}, 10 * fresh, err
		}
		return board{entries: entries, whole: true}, fresh, err
	})
	if err != nil {
		return all, err
	} else if !all.whole {
		return shared(ctx, &c.listings, f, func(ctx context.Context) (board, time.Duration, error) {
			b, err := c.crowdedBoard(ctx, f)
			return b, 3 * fresh, err
		})
	}
	chosen := board{whole: true}
	for _, e := range all.entries {
		if (f.Session == "" || f.Session == e.Session) && (f.Submitter == "" || f.Submitter == e.Submitter) && (f.Profile == "" || f.Profile == e.Profile) && !e.Status.Finished() {
			if chosen.entries = append(chosen.entries, e); e.Status == signals.Pending {
				chosen.pending++
			}
		}
	}
	return chosen, nil
}

// crowdedBoard is for when more blocks are unfinished than one call can list.
func (c *Console) crowdedBoard(ctx context.Context, f client.Filter) (b board, err error) {
	if b.entries, b.pending, err = c.listings.inbox.Oldest(ctx, c.Client, f); err != nil {
		return b, err
	}
	for _, f.Status = range []signals.Status{signals.Approved, signals.Running} {
		entries, _, err := c.Client.Page(ctx, f, listSize, nil)
		if b.entries = append(b.entries, entries...); err != nil {
			return b, err
		}
	}
	slices.SortStableFunc(b.entries, func(x, y signals.Entry) int { return x.SubmittedAt.Compare(y.SubmittedAt) })
	return b, nil
}

// trouble is client.Trouble, with the denials apart from the serious alerts. It must not be changed.
type trouble struct {
	Halts            []signals.Halt
	Serious, Denials []signals.Alert
}

func (c *Console) trouble(ctx context.Context) (trouble, error) {
	return shared(ctx, &c.listings, troubleKey, func(ctx context.Context) (trouble, time.Duration, error) {
		listed, err := c.Client.Trouble(ctx, maxAlerts)
		t := trouble{Halts: listed.Halts}
		for _, alert := range listed.Alerts {
			if alert.Kind == signals.AlertDenied {
				t.Denials = append(t.Denials, alert)
			} else {
				t.Serious = append(t.Serious, alert)
			}
		}
		// A long list takes several calls, and so is read less often.
		return t, fresh * time.Duration(1+len(listed.Alerts)/500), err
	})
}

// previous is client.Previous. What came before a block seldom changes.
func (c *Console) previous(ctx context.Context, b signals.Block) (*signals.Block, error) {
	type key struct{ previousOf string }
	return shared(ctx, &c.listings, key{b.ID}, func(ctx context.Context) (*signals.Block, time.Duration, error) {
		previous, err := c.Client.Previous(ctx, b)
		// Listings lag, so the attempt before a block that has only just come may be missing.
		if previous == nil && time.Since(b.SubmittedAt) < 3*fresh {
			return nil, 3 * fresh, err
		}
		return previous, 2 * time.Minute, err
	})
}
