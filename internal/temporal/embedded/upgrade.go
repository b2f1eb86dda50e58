package embedded

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"

	"go.temporal.io/server/schema"
	"go.temporal.io/server/schema/sqlite"
	"go.uber.org/zap"

	"github.com/countersign/countersign/internal/datadir"
	"github.com/countersign/countersign/internal/datadir/sqlitedb"
)

// versionFile records the databases' version, since Temporal records none on SQLite.
const versionFile = "schema"

// version identifies the schemas of the two databases.
type version struct {
	// history is Temporal's number for its main schema, which is 0.history.
	history int
	// visibility is a hash of that schema, which Temporal changes without numbering or migrating it.
	// The first release wrote "0.1", for a schema from which it had dropped indexes.
	visibility string
}

var currentVersion = sync.OnceValue(func() (v version) {
	text, err := fs.ReadFile(schema.Assets(), "sqlite/v3/visibility/schema.sql")
	if _, scanErr := fmt.Sscanf(sqlite.Version, "0.%d", &v.history); err != nil || scanErr != nil {
		panic("this version of Temporal keeps or numbers its SQLite schema in another way")
	}
	v.visibility = fmt.Sprintf("%.6x", sha256.Sum256(text))
	return v
})

func readVersion(dir string) (v version, err error) {
	path := filepath.Join(dir, versionFile)
	data, err := os.ReadFile(path)
	if err != nil {
		return v, err
	}
	if _, err := fmt.Sscanf(string(data), "0.%d %s", &v.history, &v.visibility); err != nil {
		return v, fmt.Errorf("%s does not hold a schema version: restore the data directory from a backup", path)
	}
	return v, nil
}

func writeVersion(dir string, v version) error {
	return datadir.WriteFile(filepath.Join(dir, versionFile), fmt.Appendf(nil, "0.%d %s\n", v.history, v.visibility))
}

// NeedsUpgrade reports whether Start would first upgrade the databases in dir.
func NeedsUpgrade(dir string) bool {
	found, err := readVersion(dir)
	return err == nil && found != currentVersion()
}

// upgradeStores upgrades a copy of the databases, and keeps the originals under another name.
func upgradeStores(dir string, from version, log *zap.Logger) error {
	if from.history > currentVersion().history {
		return fmt.Errorf("%s has Temporal's schema 0.%d, and this countersign reads up to %s: upgrade countersign", dir, from.history, sqlite.Version)
	}
	original := dir + ".before-" + time.Now().UTC().Format("20060102T150405")
	log.Info("upgrading Temporal's database", zap.String("folder", dir))
	draft, err := newDraft(dir)
	if err == nil {
		err = upgradeInto(draft, dir, from)
	}
	if err != nil {
		return errors.Join(fmt.Errorf("upgrade Temporal's database, which is unchanged: %w: check that the disk has room for a copy of %s", err, dir), os.RemoveAll(draft))
	}
	if err := datadir.Rename(dir, original); err != nil {
		return err
	}
	log.Warn("Temporal's database is upgraded. Delete the old one once all is well", zap.String("old", original))
	return datadir.Rename(draft, dir)
}

func upgradeInto(draft, dir string, from version) error {
	history := filepath.Join(draft, historyFile)
	if err := sqlitedb.CopyAll(context.Background(), map[string]string{filepath.Join(dir, historyFile): history}); err != nil {
		return err
	}
	for step := from.history + 1; step <= currentVersion().history; step++ {
		if err := applyMigration(history, fmt.Sprintf("sqlite/v3/temporal/versioned/v0.%d", step)); err != nil {
			return fmt.Errorf("migrate to the schema 0.%d: %w", step, err)
		}
	}
	if err := rebuildVisibility(filepath.Join(draft, visibilityFile), filepath.Join(dir, visibilityFile)); err != nil {
		return fmt.Errorf("copy the list of workflows: %w", err)
	}
	return finishDraft(draft)
}

// applyMigration applies one of the steps that Temporal ships.
func applyMigration(database, folder string) error {
	var manifest struct{ SchemaUpdateCqlFiles []string }
	data, err := fs.ReadFile(schema.Assets(), folder+"/manifest.json")
	if err := cmp.Or(err, json.Unmarshal(data, &manifest)); err != nil {
		return err
	}
	db, err := sqlitedb.Open(database, nil)
	if err != nil {
		return err
	}
	defer db.Close()
	for _, name := range manifest.SchemaUpdateCqlFiles {
		statements, err := fs.ReadFile(schema.Assets(), folder+"/"+name)
		if err != nil {
			return err
		}
		if _, err := db.Exec(string(statements)); err != nil {
			return err
		}
	}
	return nil
}

// rebuildVisibility makes a database with today's schema, and copies the old one's rows into it.
// The searchable columns and their indexes are all computed from the few columns that are stored.
func rebuildVisibility(target, source string) error {
	if err := sqlite.SetupSchema(draftStore(target)); err != nil {
		return err
	}
	db, err := sqlitedb.Open(target, nil)
	if err != nil {
		return err
	}
	defer db.Close()
	if _, err := db.Exec("ATTACH ? AS old", source); err != nil {
		return err
	}
	var columns string
	err = db.QueryRow(`SELECT group_concat(name) FROM pragma_table_info('executions_visibility', 'main')
		WHERE name IN (SELECT name FROM pragma_table_info('executions_visibility', 'old'))`).Scan(&columns)
	if err == nil {
		_, err = db.Exec(fmt.Sprintf("INSERT INTO main.executions_visibility (%[1]s) SELECT %[1]s FROM old.executions_visibility", columns))
	}
	return err
}
