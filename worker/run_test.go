package worker

import (
	"cmp"
	"net"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/datadir"
)

func TestTheAdvertisedAddressCanBeDialled(t *testing.T) {
	everywhere := &net.TCPAddr{IP: net.IPv4zero, Port: 8250}
	for given, want := range map[string]string{"worker.test": "worker.test:8250", "worker.test:1": "worker.test:1", "::1": "[::1]:8250", "": "", "0.0.0.0": "", "https://worker.test": ""} {
		address, err := advertised(given, everywhere)
		assert.Equal(t, []any{want, want == ""}, []any{address, err != nil}, given)
	}
}

func TestAWorkerRefusesToStartWithoutKeysOrBesideThePrivateOne(t *testing.T) {
	dir := datadir.Dir(t.TempDir())
	require.ErrorContains(t, Run(t.Context(), Config{DataDir: string(dir)}), "--keys is needed")
	_, err := auth.LoadSigner(dir.Path(auth.KeyFolder))
	require.NoError(t, err)
	require.ErrorContains(t, Run(t.Context(), Config{DataDir: string(dir), KeysFile: dir.Path(auth.KeyFolder, auth.PublicKeysFile)}), "private key")
}

func TestADrainLastsOnlyAsLongAsItsCommand(t *testing.T) {
	dir := datadir.Dir(t.TempDir())
	require.ErrorContains(t, Drain(t.Context(), dir, nil, nil), "no worker has used")
	require.NoError(t, cmp.Or(dir.Create(), dir.Dedicate(datadir.Worker)))
	require.NoError(t, Drain(t.Context(), dir, nil, func() error {
		assert.True(t, isDraining(dir))
		return reportDrained(dir)
	}))
	assert.False(t, isDraining(dir))
}
