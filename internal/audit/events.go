package audit

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"reflect"
	"slices"
	"time"

	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/signals"
)

// Event is an administrative act. It has a place in the chain, as a receipt does. A new field must be omitted when unset.
type Event struct {
	// ID keeps it from being recorded twice.
	ID   string    `json:"id"`
	At   time.Time `json:"at"`
	Kind string    `json:"kind"`
	// By is empty for what Countersign did by itself.
	By      string `json:"by,omitempty"`
	Session string `json:"session,omitempty"`
	Block   string `json:"block,omitempty"`
	// Name is that of the token, key, file, host, submitter or profile.
	Name   string `json:"name,omitempty"`
	Detail string `json:"detail,omitempty"`
	// Token is a token or a person, as the event left it.
	Token *auth.Token `json:"token,omitempty"`
}

// HaltEvent is the raising of a halt.
func HaltEvent(h signals.Halt) Event {
	return Event{ID: fmt.Sprint("halt ", h.Scope, " ", h.Name, " ", h.Since.UnixNano()), At: h.Since, Kind: string(h.Scope) + "_halted", By: h.By, Block: h.Block, Name: h.Name, Detail: h.Reason}
}

// Pruning is the removal of some histories.
func Pruning(count int64, before time.Time) Event {
	return Event{ID: rand.Text(), At: time.Now().UTC(), Kind: "histories_pruned", Detail: fmt.Sprintf("%d, from before %s", count, before.UTC().Format(time.RFC3339))}
}

// Resumed records the lifting of a halt, after the halt itself.
func (r *Recorder) Resumed(ctx context.Context, h signals.Halt, by string) error {
	halt := HaltEvent(h)
	return r.Note(ctx, halt, Event{ID: halt.ID + " lifted", At: time.Now().UTC(), Kind: string(h.Scope) + "_resumed", By: by, Name: h.Name})
}

// Note adds to the chain those of some events that it lacks.
func (r *Recorder) Note(ctx context.Context, events ...Event) error {
	if len(events) == 0 {
		return nil
	}
	return r.Store.transact(ctx, func(tx *sql.Tx) error {
		for _, e := range events {
			var known bool
			if err := tx.QueryRow(`SELECT EXISTS (SELECT 1 FROM events WHERE id = ?)`, e.ID).Scan(&known); err != nil {
				return err
			} else if known {
				continue
			}
			entry := Receipt{Format: eventFormat, Event: &e}
			if err := appendEntry(tx, r.Signer, &entry); err != nil {
				return err
			} else if _, err := tx.Exec(`INSERT INTO events VALUES (?, ?, ?, ?, ?)`, entry.Seq, e.ID, e.At.UnixMilli(), e.By, e.Token != nil); err != nil {
				return err
			}
		}
		return nil
	})
}

// access is the chain's events about tokens and people, in order.
type access struct {
	events []Event
	// upTo is the last place in the chain that has been read.
	upTo int64
}

func holder(t *auth.Token) [3]string { return [3]string{t.Name, t.Issuer, t.Subject} }

func (a *access) read(ctx context.Context, s *Store) error {
	for {
		rows, err := s.Log(ctx, Filter{Entries: accessEvents, After: &a.upTo, Limit: MaxPage})
		for _, row := range rows {
			if a.upTo = row.Receipt.Seq; row.Receipt.Event != nil && row.Receipt.Event.Token != nil {
				a.events = append(a.events, *row.Receipt.Event)
			}
		}
		if err != nil || len(rows) < MaxPage {
			return err
		}
	}
}

// recordAccess moves the changes of tokens into the chain. It also records any difference that they do not explain, as from
// a release that recorded none, or a file that was edited or restored. The caller holds mu.
func (r *Recorder) recordAccess(ctx context.Context) error {
	changes, tokens, err := r.Tokens.Changes()
	if errors.Is(err, fs.ErrNotExist) { // there are none yet
		return nil
	}
	var events []Event
	for _, c := range changes {
		events = append(events, Event{ID: c.ID, At: c.At, Kind: c.Kind, By: c.By, Name: c.Name, Token: c.Token})
	}
	if err := errors.Join(err, r.access.read(ctx, r.Store)); err != nil {
		return err
	}
	recorded, now := map[[3]string]auth.Token{}, time.Now().UTC()
	for _, e := range slices.Concat(r.access.events, events) {
		if e.Token != nil {
			recorded[holder(e.Token)] = *e.Token
		}
	}
	var found []Event
	for _, t := range tokens {
		if was, known := recorded[holder(&t)]; !known {
			found = append(found, Event{At: t.CreatedAt, Kind: "token_found", Token: &t})
		} else if !reflect.DeepEqual(was, t) {
			found = append(found, Event{At: now, Kind: "token_found", Token: &t})
		}
		delete(recorded, holder(&t))
	}
	for _, t := range recorded {
		if !t.Revoked {
			t.Revoked, t.Roles = true, []auth.Role{}
			found = append(found, Event{At: now, Kind: "token_missing", Token: &t})
		}
	}
	for i := range found {
		found[i].ID, found[i].Name = fmt.Sprint("found ", now.UnixNano(), " ", i), found[i].Token.Name
	}
	if events = append(events, found...); len(events) == 0 {
		return nil
	} else if err := r.Note(ctx, events...); err != nil {
		return err
	}
	if len(changes) > 0 {
		err = r.Tokens.ForgetChanges(changes)
	}
	return errors.Join(err, r.access.read(ctx, r.Store))
}

// couldApprove names those who were able to approve a block at any time while it waited.
func (a *access) couldApprove(f Facts, decidedAt *time.Time) (names []string) {
	until, next := f.FinishedAt, map[[3]string]time.Time{}
	if decidedAt != nil {
		until = *decidedAt
	}
	var rule *signals.Approvers
	if f.Approvers != nil {
		rule = &signals.Approvers{Allowed: f.Approvers.Allowed}
	}
	for _, e := range slices.Backward(a.events) {
		t := e.Token
		replacedAt, wasReplaced := next[holder(t)]
		next[holder(t)] = e.At
		hadEnded := wasReplaced && replacedAt.Before(f.SubmittedAt) || !t.ExpiresAt.IsZero() && t.ExpiresAt.Before(f.SubmittedAt)
		if t.Has(auth.Overseer) && !e.At.After(until) && !hadEnded && payload.MayApprove(rule, f.SubmittedBy, t.Name, t.Groups...) == nil {
			names = append(names, t.Name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}
