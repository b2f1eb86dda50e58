package workspace

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/countersign/countersign/internal/datadir"
	"github.com/countersign/countersign/internal/guest/tree"
	"github.com/countersign/countersign/signals"
)

const (
	// manifestFile lists a checkpoint. It is written after the contents that it names, and replaced in one step.
	manifestFile = "manifest.json"
	format       = 1
)

// manifest is a checkpoint on disk.
type manifest struct {
	Format  int               `json:"format"`
	ID      string            `json:"id"`
	Writers []*signals.Writer `json:"writers"`
	Entries []manifestEntry   `json:"entries"`
}

type manifestEntry struct {
	tree.Entry
	// Writer is an index into Writers.
	Writer int `json:"writer"`
}

func encode(c *Checkpoint) ([]byte, error) {
	m := manifest{Format: format, ID: c.ID}
	writers := map[*signals.Writer]int{}
	for _, e := range c.Entries {
		if _, known := writers[e.By]; !known {
			writers[e.By] = len(m.Writers)
			m.Writers = append(m.Writers, e.By)
		}
		m.Entries = append(m.Entries, manifestEntry{e.Entry, writers[e.By]})
	}
	return json.Marshal(m)
}

func readManifest(dir string) (*Checkpoint, error) {
	path := filepath.Join(dir, manifestFile)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w: %s is missing", ErrDamaged, path)
	} else if err != nil {
		return nil, err
	}
	var m manifest
	err = json.Unmarshal(data, &m)
	if newer := datadir.CheckFormat(path, m.Format, format); newer != nil {
		return nil, newer
	}
	c := &Checkpoint{ID: m.ID}
	for _, e := range m.Entries {
		if e.Writer >= 0 && e.Writer < len(m.Writers) && m.Writers[e.Writer] != nil {
			c.Entries = append(c.Entries, Entry{e.Entry, m.Writers[e.Writer]})
		}
	}
	if err != nil || c.hash() != m.ID {
		return nil, fmt.Errorf("%w: %s is not as it was written", ErrDamaged, path)
	}
	return c, nil
}
