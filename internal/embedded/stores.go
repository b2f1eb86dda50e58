package embedded

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/server/common/config"
	sqliteplugin "go.temporal.io/server/common/persistence/sql/sqlplugin/sqlite"
	"go.temporal.io/server/schema/sqlite"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/countersign/countersign/internal/datadir"
	"github.com/countersign/countersign/internal/sqlitedb"
	"github.com/countersign/countersign/internal/wire"
)

// schema names the layout of the server's files. Temporal records none, and upgrades none, on SQLite.
const schema = sqlite.Version + " " + sqlite.VisibilityVersion

// The two files. Each has one connection, so apart they keep listings out of the workflows' way.
const (
	historyFile    = "history.db"
	visibilityFile = "visibility.db"
)

func store(path string, pragmas map[string]string) *config.SQL {
	return &config.SQL{PluginName: sqliteplugin.PluginName, DatabaseName: sqlitedb.EscapePath(path), ConnectAttributes: pragmas}
}

func openStores(dir string, retention time.Duration) (config.Persistence, error) {
	found, err := os.ReadFile(filepath.Join(dir, "schema"))
	if errors.Is(err, fs.ErrNotExist) {
		if err := createStores(dir, retention); err != nil {
			return config.Persistence{}, fmt.Errorf("create Temporal's database in %s: %w", dir, err)
		}
	} else if err != nil {
		return config.Persistence{}, err
	} else if found := strings.TrimSpace(string(found)); found != schema {
		return config.Persistence{}, fmt.Errorf("%s has Temporal's schema %q, and this countersign uses %q: run the countersign that made it", dir, found, schema)
	}
	// Full sync: with less, a power cut could forget a decision.
	durable := func(file string) config.DataStore {
		return config.DataStore{SQL: store(filepath.Join(dir, file), map[string]string{"mode": "rw", "journal_mode": "wal", "synchronous": "2", "busy_timeout": "10000", keepStatements: "1"})}
	}
	return config.Persistence{
		DefaultStore: "history", VisibilityStore: "visibility", NumHistoryShards: 1,
		DataStores: map[string]config.DataStore{"history": durable(historyFile), "visibility": durable(visibilityFile)},
	}, nil
}

// createStores works in another folder and then renames it, so a crash leaves nothing half made.
func createStores(dir string, retention time.Duration) error {
	draft := dir + ".new"
	if err := errors.Join(os.RemoveAll(draft), os.MkdirAll(draft, 0o700)); err != nil {
		return err
	}
	attributes := map[string]enumspb.IndexedValueType{}
	for _, name := range wire.Attributes {
		attributes[name] = enumspb.INDEXED_VALUE_TYPE_KEYWORD
	}
	namespace, err := sqlite.NewNamespaceConfig(clusterName, Namespace, false, attributes)
	if err != nil {
		return err
	}
	namespace.Detail.Config.Retention = durationpb.New(retention)
	for _, file := range []string{historyFile, visibilityFile} {
		path := filepath.Join(draft, file)
		db := store(path, map[string]string{"mode": "rwc", "journal_mode": "memory", "synchronous": "0"})
		if err = sqlite.SetupSchema(db); err == nil && file == historyFile {
			err = sqlite.CreateNamespaces(db, namespace)
		} else if err == nil {
			err = trimIndexes(path, namespace.Detail.GetConfig().GetCustomSearchAttributeAliases())
		}
		if err != nil {
			return err
		}
		data, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		if err := datadir.WriteFile(path, data); err != nil { // synced once, and private
			return err
		}
	}
	if err := datadir.WriteFile(filepath.Join(draft, "schema"), []byte(schema+"\n")); err != nil {
		return err
	}
	return datadir.Rename(draft, dir)
}
