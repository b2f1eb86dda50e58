package e2e

import (
	"bufio"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/countersign/countersign/internal/client"
	"github.com/countersign/countersign/internal/testing/testenv"
	"github.com/countersign/countersign/signals"
)

func TestAnAgentChartsALargeCSV(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	w := newWorld(t, "", `timeout = "2m"`)
	local := t.TempDir()
	f, err := os.Create(filepath.Join(local, "sales.csv"))
	require.NoError(t, err)
	const rows = 2_000_000
	csv, row := bufio.NewWriter(f), ",private-cell-"+strings.Repeat("x", 85)+"\n"
	_, _ = csv.WriteString("month,note\n")
	for i := range rows {
		fmt.Fprint(csv, i%10, row)
	}
	require.NoError(t, csv.Flush())
	require.NoError(t, f.Close())

	w.cli("session", "open", "s")
	early := w.submit("python", "import pandas; print(len(pandas.read_csv('sales.csv')))", "s")
	w.cli("files", "put", "s", f.Name())
	testenv.Eventually(t, "the approval shows the upload", func() bool { return len(w.get(early).Uploads) == 1 })
	assert.Greater(t, w.get(early).Uploads[0].Size, int64(200e6))
	w.approve(w.get(early)) // the upload has changed its digest
	assert.Equal(t, fmt.Sprintln(rows), w.ends(early, signals.Succeeded).Output)

	const chart = "import pandas; pandas.read_csv('sales.csv')[%q].value_counts().plot.bar().figure.savefig('chart.png')"
	assert.Contains(t, w.run("python", fmt.Sprintf(chart, "Month"), "s", signals.Failed).Stderr, "KeyError: 'Month'")
	made := w.run("python", fmt.Sprintf(chart, "month"), "s", signals.Succeeded).Files
	w.cli("files", "get", "s", "chart.png", local)
	png, err := os.ReadFile(filepath.Join(local, "chart.png"))
	require.NoError(t, err)
	assert.True(t, strings.HasPrefix(string(png), "\x89PNG"))
	saved, err := os.Stat(filepath.Join(local, "chart.png"))
	require.NoError(t, err)
	assert.Equal(t, []signals.File{{Name: "chart.png", Size: int64(len(png)), SHA256: fmt.Sprintf("%x", sha256.Sum256(png)), Change: "created", Modified: saved.ModTime().UTC()}}, made)
	assert.NotContains(t, w.stored(), "private-cell", "file contents never pass through Temporal, the ledger or the log")
}

func TestWhoMayMoveFiles(t *testing.T) {
	t.Parallel()
	image := fmt.Sprintf("image = %q\n", testenv.Image(t))
	w := newWorld(t, "", "workspace_size = \"1MiB\"\n[profiles.open]\norchestrator_downloads = true\n"+image+
		"[profiles.net]\negress = [\"index.test:443\"]\n"+image+"[profiles.netup]\negress = [\"index.test:443\"]\nallow_uploads_with_egress = true\n"+image)
	put := func(c *client.Client, session, name string, size int) error {
		_, err := c.PutFile(w.ctx, session, name, int64(size), strings.NewReader(strings.Repeat("x", size)))
		return err
	}
	get := func(c *client.Client, session string) error {
		contents, _, err := c.GetFile(w.ctx, session, "f")
		if err == nil {
			contents.Close()
		}
		return err
	}
	for _, name := range []string{"default", "open", "net", "netup"} {
		_, err := w.orchestrator.OpenSession(w.ctx, name, name)
		require.NoError(t, err)
		assert.Equal(t, name == "net", put(w.operator, name, "f", 600<<10) != nil, name)
	}
	assert.ErrorContains(t, put(w.operator, "net", "f", 1), "allow_uploads_with_egress")
	assert.ErrorContains(t, put(w.operator, "default", "g", 2<<20), "workspace_size is 1 MiB")
	assert.ErrorContains(t, put(w.operator, "default", "g", 600<<10), "no room")
	assert.Equal(t, "f\n", w.run("sh", "ls -A", "default", signals.Succeeded).Output, "a failed upload leaves nothing")
	assert.Equal(t, codes.NotFound, status.Code(put(w.operator, "absent", "f", 1)))

	for _, err := range []error{put(w.orchestrator, "open", "f", 1), put(w.overseer, "open", "f", 1), get(w.orchestrator, "default"), get(w.overseer, "open")} {
		assert.Equal(t, codes.PermissionDenied, status.Code(err))
	}
	assert.NoError(t, get(w.orchestrator, "open"))
	assert.NoError(t, get(w.operator, "default"))
}
