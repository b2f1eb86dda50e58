package e2e

import (
	"database/sql"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/internal/datadir/sqlitedb"
	"github.com/countersign/countersign/internal/temporal/embedded"
	"github.com/countersign/countersign/internal/testing/testenv"
)

// The ways in which tests disturb a server. The sleeps are the faults' own lengths.

// suspend stops a process for a time, as a laptop's sleep does.
func suspend(t *testing.T, process *exec.Cmd, length time.Duration) {
	require.NoError(t, process.Process.Signal(syscall.SIGSTOP))
	time.Sleep(length)
	require.NoError(t, process.Process.Signal(syscall.SIGCONT))
}

// onTemporalDatabase opens a connection to one of the embedded server's databases.
func (w *world) onTemporalDatabase(file string, use func(exec func(statement string))) {
	db, err := sql.Open("sqlite", "file:"+sqlitedb.EscapePath(w.dir.Path(embedded.Folder, file))+"?_pragma=busy_timeout(60000)")
	require.NoError(w.t, err)
	defer db.Close()
	db.SetMaxOpenConns(1)
	use(func(statement string) {
		_, err := db.Exec(statement)
		require.NoError(w.t, err)
	})
}

// stallDatabase keeps Temporal from writing for a time.
func (w *world) stallDatabase(length time.Duration) {
	if w.temporal != nil {
		w.temporal.postgres.Exec("temporal", fmt.Sprintf("BEGIN; LOCK shards IN ACCESS EXCLUSIVE MODE; SELECT pg_sleep(%f); COMMIT", length.Seconds()))
		return
	}
	w.onTemporalDatabase("history.db", func(exec func(string)) {
		exec("BEGIN IMMEDIATE")
		time.Sleep(length)
		exec("ROLLBACK")
	})
}

// whileListingsLag keeps Temporal's listings as they are until during returns.
func (w *world) whileListingsLag(during func()) {
	if w.temporal != nil {
		w.temporal.postgres.Exec("visibility", `CREATE OR REPLACE FUNCTION lag() RETURNS trigger AS 'BEGIN RAISE EXCEPTION ''lagging''; END' LANGUAGE plpgsql;
			CREATE TRIGGER lag BEFORE INSERT ON executions_visibility FOR EACH ROW EXECUTE FUNCTION lag()`)
		defer w.temporal.postgres.Exec("visibility", "DROP TRIGGER lag ON executions_visibility")
		during()
		return
	}
	w.onTemporalDatabase("visibility.db", func(exec func(string)) {
		exec("CREATE TRIGGER lag BEFORE INSERT ON executions_visibility BEGIN SELECT RAISE(ABORT, 'lagging'); END")
		defer exec("DROP TRIGGER lag")
		during()
	})
}

// onOwnDisk moves the data directory to a file system of its own, which whileDiskIsFull can fill. Nothing may be running on it.
func (w *world) onOwnDisk() {
	if os.Getuid() != 0 {
		testenv.Missing(w.t, "mounting a small disk needs root")
	}
	sh(w.t, "", `mv "$1" "$1.old"; mkdir "$1"; mount -t tmpfs -o size=4g,mode=700 tmpfs "$1"; cp -a "$1.old/." "$1"`, string(w.dir))
	w.t.Cleanup(func() {
		w.crash()
		sh(w.t, "", `umount --lazy "$1"`, string(w.dir))
	})
}

// whileDiskIsFull shrinks the data directory's disk to little more than it holds, and fills the rest.
func (w *world) whileDiskIsFull(during func()) {
	sh(w.t, "", `mount -o remount,size="$(($(df -k --output=used "$1" | tail -n 1) + 16384))k" "$1"; cat /dev/zero > "$1/ballast" || true`, string(w.dir))
	defer sh(w.t, "", `rm "$1/ballast"; mount -o remount,size=4g "$1"`, string(w.dir))
	during()
}
