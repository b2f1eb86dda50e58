package embedded

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/server/common/config"
	sqliteplugin "go.temporal.io/server/common/persistence/sql/sqlplugin/sqlite"
	"go.temporal.io/server/schema/sqlite"
	"go.uber.org/zap"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/countersign/countersign/internal/datadir"
	"github.com/countersign/countersign/internal/datadir/sqlitedb"
	"github.com/countersign/countersign/internal/payload"
)

// The two files. Each has one connection, so apart they keep listings out of the workflows' way.
const (
	historyFile    = "history.db"
	visibilityFile = "visibility.db"
)

func store(path string, pragmas map[string]string) *config.SQL {
	return &config.SQL{PluginName: sqliteplugin.PluginName, DatabaseName: sqlitedb.EscapePath(path), ConnectAttributes: pragmas}
}

// openStores creates or upgrades the databases in dir, if need be, and returns the settings that use them.
func openStores(dir string, retention time.Duration, log *zap.Logger) (config.Persistence, error) {
	found, err := readVersion(dir)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		if err = createStores(dir, retention); err != nil {
			err = fmt.Errorf("create Temporal's database in %s: %w", dir, err)
		}
	case err == nil && found != currentVersion():
		err = upgradeStores(dir, found, log)
	}
	// Full sync: with less, a power cut could forget a decision. On macOS only F_FULLFSYNC flushes the drive's own cache.
	durable := func(file string) config.DataStore {
		return config.DataStore{SQL: store(filepath.Join(dir, file), map[string]string{
			"mode": "rw", "journal_mode": "wal", "synchronous": "2", "fullfsync": "1", "checkpoint_fullfsync": "1", "busy_timeout": "10000",
		})}
	}
	return config.Persistence{
		DefaultStore: "history", VisibilityStore: "visibility", NumHistoryShards: 1,
		DataStores: map[string]config.DataStore{"history": durable(historyFile), "visibility": durable(visibilityFile)},
	}, err
}

// draftOf is the folder in which dir's databases are made or upgraded, so that a crash leaves nothing half done in dir.
func draftOf(dir string) string { return dir + ".new" }

// newDraft returns an empty draft folder.
func newDraft(dir string) (string, error) {
	return draftOf(dir), errors.Join(os.RemoveAll(draftOf(dir)), os.MkdirAll(draftOf(dir), 0o700))
}

// draftStore is a database in a draft, which needs no protection against a crash until finishDraft.
func draftStore(path string) *config.SQL {
	return store(path, map[string]string{"mode": "rwc", "journal_mode": "memory", "synchronous": "0"})
}

// finishDraft makes a draft's databases private and durable, and then marks it whole by writing its version.
func finishDraft(draft string) error {
	for _, name := range []string{historyFile, visibilityFile} {
		file, err := os.OpenFile(filepath.Join(draft, name), os.O_WRONLY, 0)
		if err != nil {
			return err
		}
		if err := errors.Join(file.Chmod(0o600), file.Sync(), file.Close()); err != nil {
			return err
		}
	}
	return writeVersion(draft, currentVersion())
}

func createStores(dir string, retention time.Duration) error {
	// An upgrade may have been interrupted between moving the old folder away and moving its draft in.
	if _, err := readVersion(draftOf(dir)); err == nil {
		return datadir.Rename(draftOf(dir), dir)
	}
	draft, err := newDraft(dir)
	if err != nil {
		return err
	}
	attributes := map[string]enumspb.IndexedValueType{}
	for _, name := range payload.Attributes {
		attributes[name] = enumspb.INDEXED_VALUE_TYPE_KEYWORD
	}
	namespace, err := sqlite.NewNamespaceConfig(clusterName, Namespace, false, attributes)
	if err != nil {
		return err
	}
	namespace.Detail.Config.Retention = durationpb.New(retention)
	history, visibility := draftStore(filepath.Join(draft, historyFile)), draftStore(filepath.Join(draft, visibilityFile))
	if err := errors.Join(sqlite.SetupSchema(history), sqlite.SetupSchema(visibility)); err != nil {
		return err
	}
	if err := sqlite.CreateNamespaces(history, namespace); err != nil {
		return err
	}
	if err := finishDraft(draft); err != nil {
		return err
	}
	return datadir.Rename(draft, dir)
}

// Required lists the files in the data directory without which the server would start with no workflows.
func Required(dir datadir.Dir) []string {
	folder := Folder
	if _, err := os.Stat(dir.Path(Folder)); err != nil {
		if _, err := readVersion(draftOf(dir.Path(Folder))); err == nil {
			folder = draftOf(Folder) // an upgrade was interrupted
		}
	}
	return append(Databases(folder), filepath.Join(folder, versionFile))
}

// Databases lists the paths of the databases in dir.
func Databases(dir string) []string {
	return []string{filepath.Join(dir, historyFile), filepath.Join(dir, visibilityFile)}
}
