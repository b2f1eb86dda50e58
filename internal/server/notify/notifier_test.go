package notify

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"github.com/countersign/countersign/internal/config"
	"github.com/countersign/countersign/internal/temporal"
	"github.com/countersign/countersign/signals"
)

func TestEachBatchIsToldOnceAndRemindedOfEverLessOften(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		place := &config.Notify{Events: []string{config.EventWaiting}, RemindAfter: config.Duration{Duration: time.Hour}}
		path := filepath.Join(t.TempDir(), "notified.json")
		block := func(id string, position int, status signals.Status) temporal.Block {
			return temporal.Block{Entry: signals.Entry{ID: id, Position: position, Status: status, SubmittedAt: time.Now()}, Run: "run"}
		}
		all := &temporal.Unfinished{
			Blocks: []temporal.Block{block("chosen-words", 1, signals.Pending), block("chosen-words-2", 2, signals.Pending), block("0123456789ab", 0, signals.Approved)},
			Alerts: []signals.Alert{{ID: "unwanted"}},
		}
		var hours []int
		for hour := range 8 {
			n := &Notifier{Places: []*config.Notify{place}, Path: path, Log: zap.NewNop()} // as after a restart
			require.NoError(t, n.Load())
			if due := n.due(place, n.items(all)); len(due) > 0 {
				require.Len(t, due, 1)
				assert.Equal(t, []any{"/console/runs/run", hour > 0}, []any{due[0].URL, due[0].Reminder})
				n.remember(place, due, n.items(all))
				hours = append(hours, hour)
			}
			time.Sleep(time.Hour)
		}
		assert.Equal(t, []int{0, 1, 3, 7}, hours)
	})
}

func TestAPlaceIsLeftAloneForAsLongAsItAsksAndHearsTheWorstFirst(t *testing.T) {
	type request struct {
		at time.Time
		id string
	}
	var isRefusing atomic.Bool
	var open atomic.Pointer[temporal.Unfinished]
	heard := make(chan request, 10)
	hook := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var alert signals.Alert
		assert.NoError(t, json.NewDecoder(r.Body).Decode(&alert))
		if isRefusing.Swap(false) {
			w.Header().Set("Retry-After", "6")
			w.WriteHeader(http.StatusTooManyRequests)
			open.Store(&temporal.Unfinished{}) // they are acknowledged meanwhile
		}
		heard <- request{time.Now(), alert.ID}
	}))
	defer hook.Close()
	isRefusing.Store(true)
	open.Store(&temporal.Unfinished{Alerts: []signals.Alert{
		{ID: "denial", Kind: signals.AlertDenied, RaisedAt: time.Now().Add(-time.Hour)}, {ID: "halt", Kind: signals.AlertHalted, RaisedAt: time.Now()},
	}})
	n := &Notifier{
		Places: (&config.Config{Webhook: config.Webhook{URL: hook.URL, Secret: "s"}}).Places(), Path: filepath.Join(t.TempDir(), "notified.json"), Log: zap.NewNop(),
		Unfinished: func(context.Context) (*temporal.Unfinished, error) { return open.Load(), nil },
	}
	require.NoError(t, n.Load())
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { n.Run(ctx) })
	refused, again, last := <-heard, <-heard, <-heard
	stop()
	running.Wait()
	assert.Equal(t, []string{"halt", "halt", "denial"}, []string{refused.id, again.id, last.id})
	assert.GreaterOrEqual(t, again.at.Sub(refused.at), 6*time.Second)
}
