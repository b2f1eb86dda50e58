package display

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/countersign/countersign/signals"
)

// AgentUsage words an agent's name, its time waited, its processor time, its storage and its blocks.
func AgentUsage(u signals.AgentUsage) []string {
	var blocks []string
	for _, status := range slices.Sorted(maps.Keys(u.Blocks)) {
		blocks = append(blocks, fmt.Sprint(u.Blocks[status], " ", status))
	}
	stored := "an unknown amount"
	if u.StoredBytes != nil {
		stored = Bytes(*u.StoredBytes)
	}
	waited, processor := Seconds(u.WaitedSeconds).Round(time.Second), Seconds(u.CPUSeconds).Round(time.Millisecond)
	return []string{u.Submitter, waited.String(), processor.String(), stored, cmp.Or(strings.Join(blocks, ", "), "no blocks")}
}

// Reload words what a reload found.
func Reload(r signals.Reload) string {
	text := "Nothing has changed."
	if len(r.Changed) > 0 {
		text = "Changed: " + strings.Join(r.Changed, ", ") + "."
	}
	if len(r.NeedsRestart) > 0 {
		text = strings.Replace(text, "has changed", "that can be reloaded has changed", 1) + " These need a restart: " + strings.Join(r.NeedsRestart, ", ") + "."
	}
	for _, warning := range r.Warnings {
		text += " Note that " + Line(warning) + "."
	}
	return text
}
