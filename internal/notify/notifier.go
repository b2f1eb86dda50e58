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
	"strconv"
	"strings"
	"sync"
	"time"

	workflowpb "go.temporal.io/api/workflow/v1"
	"go.uber.org/zap"

	"github.com/countersign/countersign/internal/config"
	"github.com/countersign/countersign/internal/datadir"
	"github.com/countersign/countersign/internal/temporal"
	"github.com/countersign/countersign/signals"
)

const (
	// What began within the last recent is listed every interval, and everything every fullInterval.
	interval     = time.Second
	recent       = time.Minute
	fullInterval = 30 * time.Second
	// quiet is the least time between two messages to one place. What comes meanwhile goes into one.
	quiet = 3 * time.Second
	// longestPause is the most time between two tries of a place that fails.
	longestPause = time.Minute

	format = 1
)

// Notifier compares what is waiting with what each place has been told, and sends the difference.
//
// It is no step of any workflow. What waits is durable in Temporal, and what was told is on disk, so a crash loses no message.
// One that falls between a message and its record repeats that message.
type Notifier struct {
	// Unattended lists the pending blocks and open alerts that began after a time.
	Unattended func(ctx context.Context, since time.Time) ([]*workflowpb.WorkflowExecutionInfo, error)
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
	for _, place := range n.Places {
		n.record.Told[placeKey(place)] = map[string]told{}
		maps.Copy(n.record.Told[placeKey(place)], before.Told[placeKey(place)])
	}
	return nil
}

func placeKey(place *config.Notify) string {
	return fmt.Sprintf("%.8x", sha256.Sum256(fmt.Append(nil, place.URL, place.Format, place.Profiles, place.Events)))
}

// Run notifies until ctx ends. Load comes first.
func (n *Notifier) Run(ctx context.Context) {
	var senders sync.WaitGroup
	defer senders.Wait()
	// Each place has a sender of its own, so that a slow one holds up no other.
	var feeds []chan []item
	for number, place := range n.Places {
		feed := make(chan []item)
		feeds = append(feeds, feed)
		senders.Go(func() { n.serve(ctx, number+1, place, feed) })
		defer close(feed)
	}
	var listedAll time.Time
	for ticker := time.Tick(interval); ctx.Err() == nil; {
		now := time.Now()
		since := now.Add(-recent)
		if now.Sub(listedAll) > fullInterval {
			since = time.Time{}
		}
		infos, err := n.Unattended(ctx, since)
		items := n.items(infos)
		if err == nil && since.IsZero() {
			listedAll = now
			n.forgetAllBut(items)
		}
		for _, feed := range feeds {
			select {
			case feed <- items:
			default: // it is busy, and gets a later list
			}
		}
		select {
		case <-ticker:
		case <-ctx.Done():
		}
	}
}

// items returns one for each batch, lone block and alert, the oldest first.
func (n *Notifier) items(infos []*workflowpb.WorkflowExecutionInfo) (items []item) {
	for _, info := range infos {
		if info.GetType().GetName() != signals.BlockWorkflow {
			alert := temporal.Memo[signals.Alert](info)
			i := item{Event: config.EventAlert, Block: safeID(alert.Block), Kind: alert.Kind, Submitter: alert.Submitter, Since: alert.RaisedAt, URL: n.Base + "/console/alerts"}
			if i.key, i.profile = "alert:"+alert.ID, alert.Profile; alert.Kind == signals.AlertDenied {
				i.Event = config.EventDenial
			}
			items = append(items, i)
			continue
		}
		e := temporal.Entry(info)
		i := item{Event: config.EventWaiting, Block: safeID(e.ID), BatchSize: e.BatchSize, Submitter: e.Submitter, Since: e.SubmittedAt, key: e.ID, profile: e.Profile}
		if e.Position > 1 {
			i.key = strings.TrimSuffix(e.ID, "-"+strconv.Itoa(e.Position))
		}
		if i.URL = n.Base + "/console/blocks/" + i.Block; i.Block == "" {
			i.URL = n.Base + "/console/runs/" + info.GetExecution().GetRunId()
		}
		items = append(items, i)
	}
	slices.SortStableFunc(items, func(a, b item) int { return a.Since.Compare(b.Since) })
	seen := map[string]bool{}
	return slices.DeleteFunc(items, func(i item) bool {
		repeated := seen[i.key]
		seen[i.key] = true
		return repeated
	})
}

// forgetAllBut drops the record of what no longer waits. It keeps the recent, since the rest of a batch may be yet to come.
func (n *Notifier) forgetAllBut(items []item) {
	waiting := map[string]bool{}
	for _, i := range items {
		waiting[i.key] = true
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, byItem := range n.record.Told {
		maps.DeleteFunc(byItem, func(key string, t told) bool { return !waiting[key] && time.Since(t.At) > recent })
	}
}

// serve sends one place its messages, until the feed is closed.
func (n *Notifier) serve(ctx context.Context, number int, place *config.Notify, feed <-chan []item) {
	var notBefore time.Time
	pause := quiet
	// unsent outlasts the lists, most of which lack the older items. It is dropped in time, since those may have been decided.
	unsent, unsentSince := map[string]item{}, time.Now()
	for items := range feed {
		if time.Since(unsentSince) > fullInterval {
			unsent, unsentSince = map[string]item{}, time.Now()
		}
		maps.DeleteFunc(unsent, func(_ string, i item) bool { return time.Since(i.Since) < recent }) // each list has these, if they still wait
		for _, i := range n.due(place, items) {
			unsent[i.key] = i
		}
		if len(unsent) == 0 || time.Now().Before(notBefore) {
			continue
		}
		due := slices.SortedFunc(maps.Values(unsent), func(a, b item) int { return cmp.Or(a.Since.Compare(b.Since), strings.Compare(a.key, b.key)) })
		if err := fold(due, n.Base).send(ctx, place); err != nil {
			n.Log.Warn("a notification was not delivered, and will be tried again", zap.Int("notify", number), zap.String("format", place.Format), zap.Error(err))
			notBefore, pause = time.Now().Add(pause), min(2*pause, longestPause)
			continue
		}
		n.remember(place, due)
		notBefore, pause = time.Now().Add(quiet), quiet
		clear(unsent)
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

func (n *Notifier) remember(place *config.Notify, items []item) {
	n.mu.Lock()
	defer n.mu.Unlock()
	byItem := n.record.Told[placeKey(place)]
	for _, i := range items {
		now := told{At: time.Now().UTC()}
		if i.Reminder {
			now.Reminders = byItem[i.key].Reminders + 1
		}
		byItem[i.key] = now
	}
	data, err := json.Marshal(n.record)
	if err := cmp.Or(err, datadir.WriteFile(n.Path, data)); err != nil {
		n.Log.Warn("a notification was not recorded, so a restart would repeat it", zap.Error(err))
	}
}
