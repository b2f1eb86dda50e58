package console

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/payload"
	sessions "github.com/countersign/countersign/internal/runner/session"
	"github.com/countersign/countersign/internal/service"
	"github.com/countersign/countersign/signals"
)

// pulse is what a page in view asks for every second. It costs no listing.
type pulse struct {
	// Pending counts the blocks that wait for this person, and Newest is when the last of them came, in microseconds.
	Pending int   `json:"pending"`
	Newest  int64 `json:"newest"`
	Alerts  int   `json:"alerts"`
	// Version changes when the page that asked may have.
	Version string `json:"version"`
	// Viewers are the other people who have the page's blocks open.
	Viewers []string `json:"viewers"`
}

func isFor(e signals.Entry, person auth.Caller) bool {
	return e.Status == signals.Pending && person.Has(auth.Overseer) && payload.MayApprove(e.Approvers, e.Submitter, person.Name, person.Groups...) == nil
}

// servePulse takes the blocks and the session that a page is about. A page that names neither is about everything.
func (c *Console) servePulse(w http.ResponseWriter, r *http.Request) error {
	all, err := c.Service.Unfinished(r.Context(), service.Filter{})
	if err != nil {
		return err
	}
	t, err := c.trouble(r.Context(), "")
	if err != nil {
		return err
	}
	me, blocks, session := callerOf(r).Name, r.URL.Query()["block"], r.URL.Query().Get("session")
	blocks = blocks[:min(len(blocks), signals.MaxBatch)]
	p := pulse{Alerts: len(t.Serious) + len(t.Halts), Viewers: c.viewers.note(me, blocks)}
	state := []any{p.Alerts}
	for _, e := range all {
		if isFor(e, callerOf(r)) {
			p.Pending, p.Newest = p.Pending+1, e.SubmittedAt.UnixMicro()
		}
		if len(blocks) == 0 && session == "" || slices.Contains(blocks, e.ID) || session != "" && e.Session == session {
			state = append(state, e)
		}
	}
	if session != "" && len(blocks) == 0 {
		s, _ := c.Service.Session(r.Context(), session) // its page says what is wrong
		brief, cancel := context.WithTimeout(r.Context(), time.Second)
		defer cancel()
		steps, _ := c.Service.Steps(brief, sessions.Selection{Session: session})
		state = append(state, s, steps[max(len(steps)-1, 0):])
	}
	p.Version = fingerprint(state)
	writeJSON(w, http.StatusOK, p)
	return nil
}

func fingerprint(value any) string {
	data, _ := json.Marshal(value) // only plain values are given
	return fmt.Sprintf("%.8x", sha256.Sum256(data))
}

// viewers knows who has which block open.
type viewers struct {
	mu   sync.Mutex
	seen map[viewing]time.Time
}

type viewing struct{ person, block string }

// viewingLasts is how long after its last pulse a page counts as open.
const viewingLasts = 5 * time.Second

// note records that a person has the blocks open, and returns who else has.
func (v *viewers) note(person string, blocks []string) []string {
	v.mu.Lock()
	if maps.DeleteFunc(v.seen, func(_ viewing, at time.Time) bool { return time.Since(at) > viewingLasts }); v.seen == nil {
		v.seen = map[viewing]time.Time{}
	}
	for _, block := range blocks {
		if signals.CheckName("", block) == nil {
			v.seen[viewing{person, block}] = time.Now()
		}
	}
	v.mu.Unlock()
	return v.others(person, blocks...)
}

func (v *viewers) others(person string, blocks ...string) []string {
	v.mu.Lock()
	defer v.mu.Unlock()
	others := []string{}
	for seen, at := range v.seen {
		if seen.person != person && time.Since(at) <= viewingLasts && slices.Contains(blocks, seen.block) {
			others = append(others, seen.person)
		}
	}
	slices.Sort(others)
	return slices.Compact(others)
}
