package workspace

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/countersign/countersign/internal/datadir"
	"github.com/countersign/countersign/internal/tree"
	"github.com/countersign/countersign/signals"
)

// manifestFiles each list a checkpoint. There are two, so that no one damaged file costs a whole session. They are written
// after the contents that they name, and the first is written last: replacing it is what commits a checkpoint.
var manifestFiles = []string{"manifest.json", "manifest.copy.json"}

// format 1 had no second file, and no hash around the manifest.
const format = 2

// hashedManifest is a manifest file.
type hashedManifest struct {
	Format int `json:"format"`
	// SHA256 covers the bytes of Manifest.
	SHA256   string          `json:"sha256"`
	Manifest json.RawMessage `json:"manifest"`
}

// manifest is a checkpoint on disk.
type manifest struct {
	// Format is set only in format 1.
	Format  int               `json:"format,omitempty"`
	ID      string            `json:"id"`
	Writers []*signals.Writer `json:"writers"`
	Entries []manifestEntry   `json:"entries"`
}

type manifestEntry struct {
	tree.Entry
	// Writer is an index into Writers.
	Writer   int  `json:"writer"`
	Withheld bool `json:"withheld,omitempty"`
}

func hashOf(data []byte) string { return fmt.Sprintf("%x", sha256.Sum256(data)) }

func writeManifests(dir string, c *Checkpoint) error {
	m := manifest{ID: c.ID}
	writers := map[*signals.Writer]int{}
	for _, e := range c.Entries {
		if _, known := writers[e.By]; !known {
			writers[e.By] = len(m.Writers)
			m.Writers = append(m.Writers, e.By)
		}
		m.Entries = append(m.Entries, manifestEntry{e.Entry, writers[e.By], e.Withheld})
	}
	data, err := json.Marshal(m)
	if err == nil {
		data, err = json.Marshal(hashedManifest{format, hashOf(data), data})
	}
	for _, name := range slices.Backward(manifestFiles) {
		if err == nil {
			err = datadir.WriteFile(filepath.Join(dir, name), data)
		}
	}
	return err
}

// readManifests returns the checkpoint of the first sound manifest, or nil, and what is wrong with either.
func readManifests(dir string) (*Checkpoint, error) {
	c, version, damage := readManifest(filepath.Join(dir, manifestFiles[0]))
	if damage == nil && version == 1 {
		return c, nil
	}
	second, _, secondDamage := readManifest(filepath.Join(dir, manifestFiles[1]))
	return cmp.Or(c, second), cmp.Or(damage, secondDamage)
}

// readManifest returns ErrDamaged for every failure.
func readManifest(path string) (c *Checkpoint, version int, err error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, 0, fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	var file hashedManifest
	err = json.Unmarshal(data, &file)
	if newer := datadir.CheckFormat(path, file.Format, format); newer != nil {
		return nil, 0, fmt.Errorf("%w: %w", ErrDamaged, newer)
	}
	sound := err == nil && (file.Format == 1 || file.Format == format && hashOf(file.Manifest) == file.SHA256)
	if file.Format != 1 {
		data = file.Manifest
	}
	var m manifest
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	sound = sound && decoder.Decode(&m) == nil
	c = &Checkpoint{ID: m.ID}
	for _, e := range m.Entries {
		if e.Writer >= 0 && e.Writer < len(m.Writers) && m.Writers[e.Writer] != nil {
			c.Entries = append(c.Entries, Entry{e.Entry, m.Writers[e.Writer], e.Withheld})
		}
	}
	if !sound || c.hash() != m.ID {
		return nil, 0, fmt.Errorf("%w: %s is not as it was written", ErrDamaged, path)
	}
	return c, file.Format, nil
}
