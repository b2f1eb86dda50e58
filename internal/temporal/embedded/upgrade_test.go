package embedded

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/api/workflowservice/v1"
	sdk "go.temporal.io/sdk/client"
	"go.temporal.io/sdk/temporal"
	"go.uber.org/zap"

	"github.com/countersign/countersign/internal/datadir/sqlitedb"
	"github.com/countersign/countersign/internal/logging"
	"github.com/countersign/countersign/internal/testing/testenv"
	"github.com/countersign/countersign/signals"
)

// withServer runs a server on dir for as long as use takes.
func withServer(t *testing.T, dir string, use func(sdk.Client)) {
	server, err := Start(dir, 24*time.Hour, zap.NewNop())
	require.NoError(t, err)
	defer func() { require.NoError(t, server.Stop()) }()
	c, err := sdk.Dial(sdk.Options{HostPort: server.Address, ConnectionOptions: sdk.ConnectionOptions{TLS: server.TLS}, Logger: logging.SDK(zap.NewNop())})
	require.NoError(t, err)
	defer c.Close()
	use(c)
}

// moved copies the folder that holds dir to a new place, since Temporal keeps its connection to a path until the process ends.
func moved(t *testing.T, dir string) string {
	parent := filepath.Join(t.TempDir(), "a #1?")
	require.NoError(t, os.CopyFS(parent, os.DirFS(filepath.Dir(dir))))
	return filepath.Join(parent, Folder)
}

// query runs statements on a database, and returns the last one's single value.
func query(t *testing.T, path, statements string) (value string) {
	db, err := sqlitedb.Open(path, nil)
	require.NoError(t, err)
	defer db.Close()
	require.NoError(t, db.QueryRow(statements).Scan(&value))
	return value
}

// shapes lists both databases' tables, columns, indexes and triggers.
func shapes(t *testing.T, dir string) (all []string) {
	for _, file := range []string{historyFile, visibilityFile} {
		all = append(all, query(t, filepath.Join(dir, file), `SELECT group_concat(part, char(10)) FROM (
			SELECT s.name || ' ' || iif(s.type = 'table', c.name || ' ' || c.type, coalesce(s.sql, '')) AS part
			FROM sqlite_schema s LEFT JOIN pragma_table_xinfo(s.name) c ORDER BY 1)`))
	}
	return all
}

func TestAnOlderSchemaIsUpgradedAndKept(t *testing.T) {
	dir := filepath.Join(t.TempDir(), Folder)
	listed := func(c sdk.Client) bool {
		count, err := c.CountWorkflow(t.Context(), &workflowservice.CountWorkflowExecutionsRequest{Query: signals.AttrSession + " = 's'"})
		return err == nil && count.GetCount() == 1
	}
	withServer(t, dir, func(c sdk.Client) {
		session := temporal.NewSearchAttributeKeyKeyword(signals.AttrSession).ValueSet("s")
		_, err := c.ExecuteWorkflow(t.Context(), sdk.StartWorkflowOptions{ID: "waiting", TaskQueue: "q", TypedSearchAttributes: temporal.NewSearchAttributes(session)}, "Any")
		require.NoError(t, err)
		testenv.Eventually(t, "the workflow is listed", func() bool { return listed(c) })
	})
	dir = moved(t, dir)
	current := shapes(t, dir)

	// Undo the steps after 0.8, and cut the visibility schema as the first release did.
	query(t, filepath.Join(dir, historyFile), "DROP TABLE chasm_node_maps; DROP TABLE tasks_v2; DROP TABLE task_queues_v2; DROP TABLE current_chasm_executions; SELECT ''")
	query(t, filepath.Join(dir, visibilityFile), "DROP INDEX by_keyword_01; DROP TRIGGER executions_visibility_au; SELECT ''")
	require.NoError(t, writeVersion(dir, version{8, "0.1"}))
	older := shapes(t, dir)
	require.True(t, NeedsUpgrade(dir))

	usable := func(c sdk.Client) {
		require.NoError(t, c.SignalWorkflow(t.Context(), "waiting", "", "any", nil))
		assert.True(t, listed(c))
	}
	withServer(t, dir, usable)
	assert.Equal(t, current, shapes(t, dir))
	assert.False(t, NeedsUpgrade(dir))
	kept, err := fs.Glob(os.DirFS(filepath.Dir(dir)), Folder+".before-*")
	require.NoError(t, err)
	require.Len(t, kept, 1)
	assert.Equal(t, older, shapes(t, filepath.Join(filepath.Dir(dir), kept[0])))

	// A crash between the two renames leaves only the draft.
	require.NoError(t, os.Rename(dir, draftOf(dir)))
	withServer(t, moved(t, dir), usable)
}

func TestADatabaseThatCannotBeUpgradedIsLeftAlone(t *testing.T) {
	for want, history := range map[string]int{"upgrade countersign": currentVersion().history + 1, "which is unchanged": 8} {
		dir := filepath.Join(t.TempDir(), Folder)
		require.NoError(t, createStores(dir, 24*time.Hour))
		dir = moved(t, dir)
		require.NoError(t, writeVersion(dir, version{history, "0.1"}))
		before := shapes(t, dir)
		_, err := openStores(dir, 24*time.Hour, zap.NewNop())
		require.ErrorContains(t, err, want)
		assert.Equal(t, before, shapes(t, dir))
		assert.NoDirExists(t, draftOf(dir))
	}
}
