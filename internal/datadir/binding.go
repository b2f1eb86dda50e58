package datadir

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
)

// A directory's sessions are known to its Temporal namespace and to its ledger. Started with any other, it would take them all
// for ended. So it records which those are, and refuses others.

const (
	bindingFile   = "binding.json"
	bindingFormat = 1
	rebindAdvice  = "To go on without the old one, run `countersign rebind`. If sessions end because of that, `countersign orphans` has their files"
)

// Binding names what a directory belongs with. An empty field accepts anything.
type Binding struct {
	// Namespace is the ID of the Temporal namespace, and Host is the ledger's.
	Namespace string `json:"namespace,omitempty"`
	Host      string `json:"host,omitempty"`
}

type storedBinding struct {
	Format int `json:"format"`
	// Use is the command that was bound. A server that moves to a cluster is bound anew.
	Use Use `json:"use"`
	Binding
}

// binding returns fs.ErrNotExist for a directory that has never been bound.
func (d Dir) binding() (Binding, error) {
	data, err := os.ReadFile(d.Path(bindingFile))
	if err != nil {
		return Binding{}, err
	}
	var stored storedBinding
	if json.Unmarshal(data, &stored) != nil || stored.Format == 0 {
		return Binding{}, fmt.Errorf("%s is damaged: put it back from a backup, or run `countersign rebind`", d.Path(bindingFile))
	} else if stored.Use != d.Use() {
		stored.Binding = Binding{}
	}
	return stored.Binding, CheckFormat(d.Path(bindingFile), stored.Format, bindingFormat)
}

func (d Dir) writeBinding(b Binding) error {
	return WriteJSON(d.Path(bindingFile), storedBinding{bindingFormat, d.Use(), b})
}

// Bind records what the directory is started with, or refuses if it belongs with something else. The caller holds the lock.
func (d Dir) Bind(now Binding) error {
	was, err := d.binding()
	switch {
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return err
	case was.Namespace != "" && was.Namespace != now.Namespace:
		return fmt.Errorf("%s belongs with another Temporal namespace (ID %s, and this one is %s): start it with its own, by putting back its temporal folder "+
			"or checking --temporal-address and TEMPORAL_NAMESPACE. %s", d, was.Namespace, now.Namespace, rebindAdvice)
	case was.Host != "" && was.Host != now.Host:
		return fmt.Errorf("%s belongs with another ledger (that of the host %s, and this is of %s): put its own ledger.db back. %s", d, was.Host, now.Host, rebindAdvice)
	case was == now:
		return nil
	}
	return d.writeBinding(now)
}

// Unbind has the next start take the directory as it finds it. The caller holds the lock.
func (d Dir) Unbind() error { return d.writeBinding(Binding{}) }

// CheckPresent refuses a directory that has been in use, if any of those files is missing or empty. A start would make it anew.
func (d Dir) CheckPresent(names ...string) error {
	was, err := d.binding()
	inUse := was != Binding{}
	if errors.Is(err, fs.ErrNotExist) {
		inUse = d.holdsAny(MarkerFolder, "audit.db", "checkpoints") // each is made after the ledger and Temporal's database
	} else if err != nil {
		return err
	}
	for _, name := range names {
		if info, err := os.Stat(d.Path(name)); inUse && (err != nil || info.Size() == 0) {
			return fmt.Errorf("%s is missing or empty, although the data directory has been in use: put it back, or restore a backup. %s", d.Path(name), rebindAdvice)
		}
	}
	return nil
}

func (d Dir) holdsAny(names ...string) bool {
	for _, name := range names {
		if _, err := os.Lstat(d.Path(name)); err == nil {
			return true
		}
	}
	return false
}
