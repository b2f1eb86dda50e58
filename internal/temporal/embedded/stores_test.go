package embedded

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
)

func TestBothStoresFlushTheDrive(t *testing.T) {
	stores, err := openStores(filepath.Join(t.TempDir(), Folder), time.Hour, zap.NewNop())
	require.NoError(t, err)
	require.Len(t, stores.DataStores, 2)
	for name, store := range stores.DataStores {
		// Temporal gives the driver each of these as a pragma.
		assert.Subset(t, store.SQL.ConnectAttributes, map[string]string{"synchronous": "2", "fullfsync": "1", "checkpoint_fullfsync": "1"}, name)
	}
}
