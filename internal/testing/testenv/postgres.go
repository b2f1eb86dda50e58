package testenv

import (
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

// Postgres is a PostgreSQL server that belongs to one test, which may crash it. It lets the user "postgres" in from loopback.
type Postgres struct {
	Address string

	t        testing.TB
	bin, dir string
	owner    *syscall.Credential
	process  *exec.Cmd
}

// FreeAddress returns a loopback address that nothing listens on.
// It is below the ports that the system hands out, so it stays free while its server is restarted.
func FreeAddress(t testing.TB) (address string) {
	Eventually(t, "a port is free", func() bool {
		address = "127.0.0.1:" + strconv.Itoa(10_000+rand.IntN(20_000))
		listener, err := net.Listen("tcp", address)
		return err == nil && listener.Close() == nil
	})
	return address
}

// StartPostgres starts an empty server, from where Debian and Ubuntu install it.
func StartPostgres(t testing.TB) *Postgres {
	t.Helper()
	found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/postgres")
	if len(found) == 0 {
		Missing(t, "PostgreSQL is not installed: .ci/run installs it")
	}
	dir, err := os.MkdirTemp("", "postgres")
	require.NoError(t, err)
	p := &Postgres{Address: FreeAddress(t), t: t, bin: filepath.Dir(found[0]), dir: dir}
	t.Cleanup(func() {
		p.Crash()
		_ = os.RemoveAll(dir)
	})
	if os.Getuid() == 0 { // as which it refuses to run
		const nobody = 65534
		p.owner = &syscall.Credential{Uid: nobody, Gid: nobody}
		require.NoError(t, os.Chown(dir, nobody, nobody))
	}
	output, err := p.command("initdb", "--auth", "trust", "--username", "postgres", "--encoding", "UTF8", "--no-locale", "--no-sync").CombinedOutput()
	require.NoError(t, err, "%s", output)
	p.Start()
	return p
}

func (p *Postgres) command(name string, args ...string) *exec.Cmd {
	host, port, _ := net.SplitHostPort(p.Address)
	cmd := exec.Command(filepath.Join(p.bin, name), args...)
	cmd.Dir, cmd.SysProcAttr = p.dir, &syscall.SysProcAttr{Credential: p.owner}
	cmd.Env = []string{"PGDATA=" + filepath.Join(p.dir, "data"), "PGHOST=" + host, "PGPORT=" + port, "PGUSER=postgres"}
	return cmd
}

// Start starts the server, and returns once it has recovered.
func (p *Postgres) Start() {
	p.process = p.command("postgres", "-c", "listen_addresses=127.0.0.1", "-c", "unix_socket_directories=")
	require.NoError(p.t, p.process.Start())
	Eventually(p.t, "PostgreSQL answers", func() bool { return p.command("pg_isready").Run() == nil })
}

// RequirePasswords has every role but "postgres" sign in with SCRAM over TLS, for which the server has the certificate.
func (p *Postgres) RequirePasswords(c Certificate) {
	for name, text := range map[string][]byte{
		"server.crt": c.PEM, "server.key": c.KeyPEM, "postgresql.auto.conf": []byte("ssl = on\n"),
		"pg_hba.conf": []byte("host all postgres 127.0.0.1/32 trust\nhostssl all all 127.0.0.1/32 scram-sha-256\n"),
	} {
		path := filepath.Join(p.dir, "data", name)
		require.NoError(p.t, os.WriteFile(path, text, 0o600))
		if p.owner != nil {
			require.NoError(p.t, os.Chown(path, int(p.owner.Uid), int(p.owner.Gid)))
		}
	}
	p.Crash()
	p.Start()
}

// Crash ends every process of the server at once, with no checkpoint.
func (p *Postgres) Crash() {
	if p.process != nil {
		_ = p.process.Process.Signal(syscall.SIGQUIT)
		_ = p.process.Wait()
		p.process = nil
	}
}

// Exec runs a script in a database, and returns the rows that it gave.
func (p *Postgres) Exec(database, script string) string {
	cmd := p.command("psql", "--set", "ON_ERROR_STOP=1", "--quiet", "--tuples-only", "--no-align", database)
	cmd.Stdin = strings.NewReader(script)
	output, err := cmd.CombinedOutput()
	require.NoError(p.t, err, "%s", output)
	return strings.TrimSpace(string(output))
}
