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

// hashedManifest is the file of a manifest or of a step.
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

func listOf(id string, entries []Entry) manifest {
	m := manifest{ID: id}
	writers := map[*signals.Writer]int{}
	for _, e := range entries {
		if _, known := writers[e.By]; !known {
			writers[e.By] = len(m.Writers)
			m.Writers = append(m.Writers, e.By)
		}
		m.Entries = append(m.Entries, manifestEntry{e.Entry, writers[e.By], e.Withheld})
	}
	return m
}

func (m manifest) entries() (entries []Entry) {
	for _, e := range m.Entries {
		if e.Writer >= 0 && e.Writer < len(m.Writers) && m.Writers[e.Writer] != nil {
			entries = append(entries, Entry{e.Entry, m.Writers[e.Writer], e.Withheld})
		}
	}
	return entries
}

func encodeHashed(format int, value any) ([]byte, error) {
	data, err := json.Marshal(value)
	return fmt.Appendf(nil, `{"format":%d,"sha256":%q,"manifest":%s}`, format, hashOf(data), data), err
}

func writeManifests(dir string, c *Checkpoint) error {
	data, err := encodeHashed(format, listOf(c.ID, c.Entries))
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

// readManifest returns ErrDamaged for every failure. version is set only in format 1.
func readManifest(path string) (c *Checkpoint, version int, err error) {
	var m manifest
	if err := readHashed(path, format, &m); err != nil {
		return nil, 0, err
	} else if c = (&Checkpoint{ID: m.ID, Entries: m.entries()}); c.hash() != m.ID {
		return nil, 0, notAsWritten(path)
	}
	return c, m.Format, nil
}

func notAsWritten(path string) error {
	return fmt.Errorf("%w: %s is not as it was written", ErrDamaged, path)
}

// readHashed reads a file of at most the known format. It returns ErrDamaged for every failure.
func readHashed(path string, known int, into any) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	var file hashedManifest
	err = json.Unmarshal(data, &file)
	if newer := datadir.CheckFormat(path, file.Format, known); newer != nil {
		return fmt.Errorf("%w: %w", ErrDamaged, newer)
	}
	bare := file.Format == 1 && known > 1
	if !bare {
		data = file.Manifest
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	if err != nil || file.Format < 1 || !bare && hashOf(data) != file.SHA256 || decoder.Decode(into) != nil {
		return notAsWritten(path)
	}
	return nil
}
