// Package notify tells people and programs, at the places that the operator configures, of waiting blocks and of alerts.
package notify

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/countersign/countersign/internal/config"
	"github.com/countersign/countersign/internal/datadir"
	"github.com/countersign/countersign/internal/retry"
	"github.com/countersign/countersign/internal/temporal"
	"github.com/countersign/countersign/signals"
)

const (
	// interval is how often the index is looked at.
	interval = time.Second
	// recent is how long the record of something that no longer waits is kept, since the rest of its batch may be yet to come.
	recent = time.Minute
	// quiet is the least time between two messages to one place. What comes meanwhile goes into one.
	quiet = 3 * time.Second
	// longestPause is the most time between two tries of a place that fails, unless it asks for more.
	longestPause = 10 * time.Minute
	// day is the most that it can ask for, and how long the webhook is owed an alert.
	day = 24 * time.Hour

	format = 1
)

// Notifier compares what is waiting with what each place has been told, and sends the difference.
//
// It is no step of any workflow. What waits is durable in Temporal, and what was told is on disk, so a crash loses no message.
// One that falls between a message and its record repeats that message.
type Notifier struct {
	// Unfinished is the index's.
	Unfinished func(context.Context) (*temporal.Unfinished, error)
	Places     []*config.Notify
	// Base is the server's address in links.
	Base string
	// Path is the file that records what was told.
	Path string
	Log  *zap.Logger

	mu     sync.Mutex
	record record
}

type record struct {
	Format int `json:"format"`
	// Told is by a hash of the place, and then by item.
	Told map[string]map[string]told `json:"told"`
	// NotBefore is when each place that asked to be left alone may be tried again.
	NotBefore map[string]time.Time `json:"not_before,omitempty"`
	// Owed are the alerts that the webhook has yet to take, even if they have been acknowledged.
	Owed []signals.Alert `json:"owed,omitempty"`
}

type told struct {
	At        time.Time `json:"at"`
	Reminders int       `json:"reminders,omitempty"`
}

// Load reads what was told before.
func (n *Notifier) Load() error {
	n.record = record{Format: format, Told: map[string]map[string]told{}}
	data, err := os.ReadFile(n.Path)
	var before record
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	} else if err == nil && json.Unmarshal(data, &before) != nil {
		n.Log.Warn("the record of notifications is damaged, so some may be repeated", zap.String("path", n.Path))
	} else if before.Format > format {
		return datadir.CheckFormat(n.Path, before.Format, format)
	}
	n.record.NotBefore, n.record.Owed = map[string]time.Time{}, before.Owed
	for _, place := range n.Places {
		n.record.Told[placeKey(place)], n.record.NotBefore[placeKey(place)] = map[string]told{}, before.NotBefore[placeKey(place)]
		maps.Copy(n.record.Told[placeKey(place)], before.Told[placeKey(place)])
	}
	return nil
}

func placeKey(place *config.Notify) string {
	return fmt.Sprintf("%.8x", sha256.Sum256(fmt.Append(nil, place.URL, place.Format, place.Profiles, place.Events)))
}

// Run notifies until ctx ends. Load comes first.
func (n *Notifier) Run(ctx context.Context) {
	// Each place has a sender of its own, so that a slow one holds up no other.
	var senders sync.WaitGroup
	for number, place := range n.Places {
		senders.Go(func() { n.serve(ctx, number+1, place) })
	}
	senders.Wait()
}

// items returns one for each batch, lone block and alert that needs a person: serious alerts, then blocks, then denials, each the oldest first.
func (n *Notifier) items(all *temporal.Unfinished) (items []item) {
	for _, alert := range all.Alerts {
		i := item{Event: config.EventAlert, Block: safeID(alert.Block), Kind: alert.Kind, Submitter: alert.Submitter, Since: alert.RaisedAt, URL: n.Base + "/console/alerts"}
		if i.key, i.profile, i.alert = "alert:"+alert.ID, alert.Profile, &alert; alert.Kind == signals.AlertDenied {
			i.Event = config.EventDenial
		}
		items = append(items, i)
	}
	for _, b := range all.Blocks {
		if b.Status != signals.Pending {
			continue
		}
		i := item{Event: config.EventWaiting, Block: safeID(b.ID), BatchSize: b.BatchSize, Submitter: b.Submitter, Since: b.SubmittedAt}
		i.key, i.profile = signals.FirstInBatch(b.ID, b.Position), b.Profile
		if i.URL = n.Base + "/console/blocks/" + i.Block; i.Block == "" {
			i.URL = n.Base + "/console/runs/" + b.Run
		}
		items = append(items, i)
	}
	order := []string{config.EventAlert, config.EventWaiting, config.EventDenial}
	slices.SortStableFunc(items, func(a, b item) int {
		return cmp.Or(slices.Index(order, a.Event)-slices.Index(order, b.Event), a.Since.Compare(b.Since))
	})
	seen := map[string]bool{}
	return slices.DeleteFunc(items, func(i item) bool {
		repeated := seen[i.key]
		seen[i.key] = true
		return repeated
	})
}

// serve sends one place its messages, until ctx ends.
func (n *Notifier) serve(ctx context.Context, number int, place *config.Notify) {
	afterFailure := retry.Pauses(quiet, longestPause)
	var listed *temporal.Unfinished
	var items []item
	n.mu.Lock()
	notBefore := n.record.NotBefore[placeKey(place)]
	n.mu.Unlock()
	for pause := time.Duration(0); ; {
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return
		}
		all, err := n.Unfinished(ctx)
		if pause = interval; err != nil {
			continue
		} else if all != listed {
			listed, items = all, n.items(all)
		}
		due := n.due(place, items)
		if place.Format == config.FormatWebhook {
			due = n.owe(due)
		}
		if len(due) == 0 || time.Now().Before(notBefore) {
			continue
		}
		// A message that is on its way is not broken off by a reload, which would have it sent again.
		sending, cancel := context.WithCancel(context.WithoutCancel(ctx))
		keep := context.AfterFunc(ctx, func() { time.AfterFunc(time.Second, cancel) })
		err = fold(due, n.Base).send(sending, place)
		keep()
		if cancel(); err == nil {
			n.remember(place, due, items)
			afterFailure.Reset()
			if pause = quiet; place.Format == config.FormatWebhook {
				pause = 0
			}
			continue
		}
		n.Log.Warn("a notification was not delivered, and will be tried again", zap.Int("notify", number), zap.String("format", place.Format), zap.Error(err))
		notBefore = time.Now().Add(afterFailure.NextBackOff())
		if refused, ok := errors.AsType[*refusal](err); ok && refused.retryAfter > time.Until(notBefore) {
			notBefore = time.Now().Add(min(refused.retryAfter, day))
			n.change(func() { n.record.NotBefore[placeKey(place)] = notBefore })
		}
		if place.Format == config.FormatWebhook { // one that it will never take must not hold up the rest
			n.change(func() { n.record.Owed = append(n.paid(due[0]), *due[0].alert) })
		}
	}
}

// owe adds alerts to those that the webhook is owed, and returns the one to send next, if any.
func (n *Notifier) owe(due []item) []item {
	isOld := func(a signals.Alert) bool { return time.Since(a.RaisedAt) > day }
	owed := slices.DeleteFunc(slices.Clone(n.record.Owed), isOld) // only the webhook's sender changes that list
	before := len(owed)
	for _, i := range due {
		if !isOld(*i.alert) && !slices.ContainsFunc(owed[:before], func(a signals.Alert) bool { return a.ID == i.alert.ID }) {
			owed = append(owed, *i.alert)
		}
	}
	if len(owed) != before || before != len(n.record.Owed) {
		n.change(func() { n.record.Owed = owed })
	}
	next := max(slices.IndexFunc(owed, func(a signals.Alert) bool { return a.Kind != signals.AlertDenied }), 0)
	return n.items(&temporal.Unfinished{Alerts: owed[next:min(next+1, len(owed))]})
}

func (n *Notifier) paid(i item) []signals.Alert {
	return slices.DeleteFunc(n.record.Owed, func(a signals.Alert) bool { return a.ID == i.alert.ID })
}

// change changes the record, and saves it.
func (n *Notifier) change(apply func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	apply()
	if err := datadir.WriteJSON(n.Path, n.record); err != nil {
		n.Log.Warn("a notification was not recorded, so a restart would repeat it", zap.Error(err))
	}
}

// due returns the items that a place wants, and has not been told of or should be reminded of. Each reminder waits twice as long as the last.
func (n *Notifier) due(place *config.Notify, items []item) (due []item) {
	n.mu.Lock()
	defer n.mu.Unlock()
	byItem := n.record.Told[placeKey(place)]
	for _, i := range items {
		// An alert about the server itself has no profile, and concerns all.
		if !slices.Contains(place.Events, i.Event) || len(place.Profiles) > 0 && i.profile != "" && !slices.Contains(place.Profiles, i.profile) {
			continue
		}
		last, wasTold := byItem[i.key]
		i.Reminder = wasTold && i.Event == config.EventWaiting && time.Since(last.At)>>last.Reminders >= place.RemindAfter.Duration
		if !wasTold || i.Reminder {
			due = append(due, i)
		}
	}
	return due
}

// remember records what a place was sent, and forgets what it was told of anything that no longer waits.
func (n *Notifier) remember(place *config.Notify, sent, waiting []item) {
	waits := map[string]bool{}
	for _, i := range waiting {
		waits[i.key] = true
	}
	n.change(func() {
		byItem := n.record.Told[placeKey(place)]
		maps.DeleteFunc(byItem, func(key string, t told) bool { return !waits[key] && time.Since(t.At) > recent })
		for _, i := range sent {
			now := told{At: time.Now().UTC()}
			if i.Reminder {
				now.Reminders = byItem[i.key].Reminders + 1
			}
			if byItem[i.key] = now; place.Format == config.FormatWebhook {
				n.record.Owed = n.paid(i)
			}
		}
	})
}
