package notify

import (
	"path/filepath"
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
