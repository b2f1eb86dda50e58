package e2e

import (
	"bytes"
	"database/sql"
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/internal/audit"
	"github.com/countersign/countersign/internal/datadir"
	"github.com/countersign/countersign/internal/datadir/sqlitedb"
	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/internal/runner/ledger"
)

// assertStoredFieldsAreKnown fails if the ledger or a receipt has a field that today's types would drop.
// The tests of package workflows do the same for histories.
func assertStoredFieldsAreKnown(t *testing.T, dir datadir.Dir) {
	for _, stored := range []struct {
		file, query string
		into        any
	}{
		{ledger.File, "SELECT claim FROM claims", new(ledger.Claim)},
		{ledger.File, "SELECT result FROM results", new(payload.Result)},
		{ledger.File, "SELECT session FROM sessions", new(ledger.Session)},
		{ledger.File, "SELECT sandbox FROM sandboxes", new(ledger.Sandbox)},
		{audit.StoreFile, "SELECT receipt FROM receipts", new(audit.Receipt)},
	} {
		db, err := sql.Open("sqlite", "file:"+sqlitedb.EscapePath(dir.Path(stored.file)))
		require.NoError(t, err)
		rows, err := db.Query(stored.query)
		require.NoError(t, err)
		count := 0
		for ; rows.Next(); count++ {
			var data []byte
			require.NoError(t, rows.Scan(&data))
			decoder := json.NewDecoder(bytes.NewReader(data))
			decoder.DisallowUnknownFields()
			assert.NoError(t, decoder.Decode(stored.into), stored.query)
		}
		assert.NotZero(t, count, stored.query)
		require.NoError(t, db.Close())
	}
}
