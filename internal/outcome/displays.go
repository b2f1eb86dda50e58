package outcome

import (
	"cmp"
	"path"
	"regexp"
	"slices"
	"strings"
)

// DisplaysFolder is where, in its support folder, a block leaves what it shows.
const DisplaysFolder = "displays"

// The most displays that one block can return, and the most bytes in all of them.
const (
	MaxDisplays     = 20
	MaxDisplayBytes = 3 << 20
)

var displayName = regexp.MustCompile(`^figure-\d{1,6}\.(png|jpg|svg|html)$`)

// Display is a figure or a rich display that a block showed.
type Display struct {
	Name string `json:"name"`
	// Data is set by the backend. The host replaces it with Size and SHA256 before the outcome is recorded.
	Data   []byte `json:"data,omitempty"`
	Size   int64  `json:"size,omitempty"`
	SHA256 string `json:"sha256,omitempty"`
}

// ListDisplays sets Displays from the files with the given names, in the order of their numbers and within the limits.
// It adds those that it leaves out to DisplaysDropped. read may stop once it has more than limit bytes.
func (o *Outcome) ListDisplays(names []string, read func(name string, limit int) []byte) {
	slices.SortFunc(names, func(a, b string) int { return cmp.Or(len(stem(a))-len(stem(b)), cmp.Compare(a, b)) })
	var kept []Display
	room := MaxDisplayBytes
	for _, name := range slices.Compact(names) {
		var data []byte
		if displayName.MatchString(name) && len(kept) < MaxDisplays {
			data = read(name, room)
		}
		if len(data) == 0 || len(data) > room {
			o.DisplaysDropped++
			continue
		}
		kept, room = append(kept, Display{Name: name, Data: data}), room-len(data)
	}
	o.Displays = kept
}

func stem(name string) string { return strings.TrimSuffix(name, path.Ext(name)) }
