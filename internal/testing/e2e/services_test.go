package e2e

import (
	"compress/gzip"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/testing/testenv"
	"github.com/countersign/countersign/signals"
)

// company is an API and a database, each with a secret, and another origin that has none.
type company struct {
	t                       *testing.T
	crm, other              string // their URLs
	db                      *testenv.Postgres
	certificate             testenv.Certificate
	keyFile, passwordFile   string
	key, password, echoPort string

	mu    sync.Mutex
	heard []string
}

func portOf(l net.Listener) string { return fmt.Sprint(l.Addr().(*net.TCPAddr).Port) }

func newCompany(t *testing.T) *company {
	dir := t.TempDir()
	c := &company{
		t: t, db: testenv.StartPostgres(t), certificate: testenv.NewCertificate(t, "crm.test", "db.test"),
		keyFile: filepath.Join(dir, "crm.key"), passwordFile: filepath.Join(dir, "sales.password"), password: "pass'" + rand.Text(),
	}
	c.rotate()
	require.NoError(t, os.WriteFile(c.passwordFile, []byte("\ufeff"+c.password+"\r\n"), 0o600))
	c.db.Exec("postgres", "CREATE DATABASE sales; CREATE ROLE reader LOGIN PASSWORD $$"+c.password+"$$; CREATE ROLE writer LOGIN PASSWORD $$"+c.password+"$$")
	c.db.Exec("sales", `CREATE TABLE orders (customer int, amount int); INSERT INTO orders VALUES (1, 30), (2, 50), (1, 40);
		CREATE TABLE notes AS SELECT $$`+c.password+`$$ AS note; GRANT SELECT ON orders, notes TO reader; GRANT ALL ON orders TO writer`)
	c.db.RequirePasswords(c.certificate)

	other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, "given %q", r.Header.Get("Authorization"))
	}))
	t.Cleanup(other.Close)
	c.other = "http://other.test:" + portOf(other.Listener)
	output, err := exec.Command("sh", "-c", `cd "$0" && git init -q repo && cd repo && echo cloned > README && git add . &&
		git -c user.name=a -c user.email=a@example.test commit -qm first && git update-server-info`, dir).CombinedOutput()
	require.NoError(t, err, "%s", output)

	routes := http.NewServeMux()
	routes.Handle("/v2/repo.git/", http.StripPrefix("/v2/repo.git/", http.FileServer(http.Dir(filepath.Join(dir, "repo", ".git")))))
	routes.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `{"name": "Acme"}`) })
	routes.Handle("/v2/moved", http.RedirectHandler(c.other, http.StatusFound))
	routes.Handle("/v2/up", http.RedirectHandler("/admin", http.StatusFound))
	routes.Handle("/v2/far", http.RedirectHandler("https://far.test/", http.StatusFound))
	routes.HandleFunc("/v2/echo", func(w http.ResponseWriter, r *http.Request) {
		given, body := r.Header.Get("Authorization"), io.Writer(w)
		if w.Header().Set("X-Given", given); r.URL.Query().Has("gzip") {
			w.Header().Set("Content-Encoding", "gzip")
			packed := gzip.NewWriter(w)
			defer packed.Close()
			body = packed
		}
		for _, letter := range given + " " + base64.StdEncoding.EncodeToString([]byte(given)) {
			fmt.Fprint(body, string(letter))
			w.(http.Flusher).Flush()
		}
	})
	crm := c.certificate.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		c.mu.Lock()
		c.heard = append(c.heard, r.Method+" "+r.URL.Path)
		isKnown := r.Header.Get("Authorization") == "Bearer "+c.key
		c.mu.Unlock()
		if !isKnown {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		routes.ServeHTTP(w, r)
	}))
	c.crm = "https://crm.test:" + portOf(crm.Listener)

	echo, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { echo.Close() })
	c.echoPort = portOf(echo)
	go func() {
		for conn, err := echo.Accept(); err == nil; conn, err = echo.Accept() {
			fmt.Fprint(conn, "hello ") // as MySQL, it speaks first
			_, _ = io.Copy(conn, conn)
			conn.Close()
		}
	}()
	return c
}

func (c *company) rotate() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.key = "key/" + rand.Text()
	require.NoError(c.t, os.WriteFile(c.keyFile, []byte(c.key+"\n"), 0o600))
}

// requests returns what the API has been sent since it was last asked.
func (c *company) requests() (heard []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	heard, c.heard = c.heard, nil
	return heard
}

// settings returns a world's, whose default profile has every service.
func (c *company) settings() (settings, profile string) {
	database := func(name, role, more string) string {
		return fmt.Sprintf("[services.%s]\nurl = \"postgres://%s@%s/sales\"\nsecret_file = %q\nca_file = %q\n%s\n",
			name, role, strings.Replace(c.db.Address, "127.0.0.1", "db.test", 1), c.passwordFile, c.certificate.File, more)
	}
	settings = fmt.Sprintf("[services.crm]\nurl = %q\nsecret_file = %q\nallow = [\"GET /v2/*\", \"POST /v2/search\"]\nca_file = %q\n", c.crm, c.keyFile, c.certificate.File) +
		database("sales", "reader", "") + database("orders", "writer", "writable = true")
	return settings, fmt.Sprintf(`services = ["crm", "sales", "orders"]
submitters = ["orchestrator"]
egress = [%q, "cache.test:%s"]
extra_hosts = { "crm.test" = "127.0.0.1", "db.test" = "127.0.0.1", "other.test" = "127.0.0.1", "cache.test" = "127.0.0.1" }`, strings.TrimPrefix(c.other, "http://"), c.echoPort)
}

// fill puts the company's addresses in code.
func (c *company) fill(code string) string {
	return strings.NewReplacer("https://crm.test", c.crm, "ECHO_PORT", c.echoPort).Replace(code)
}

func TestServices(t *testing.T) {
	t.Parallel()
	c := newCompany(t)
	settings, profile := c.settings()
	w := newWorld(t, settings, profile)
	for _, part := range []struct {
		name string
		test func(*testing.T, *world, *company)
	}{
		{"each client works", useEachClient}, {"the rules hold", breakTheRules}, {"a reader cannot write", tryToWrite},
		{"nothing outlives its block", outliveTheBlock}, {"the secrets stay outside", lookForTheSecrets},
		{"a lost block's calls are listed", loseTheSandbox},
		{"only the submitters get in", submitAsAStranger}, {"an operator's mistakes are named", misconfigure},
	} {
		w.part(t, part.name, func(t *testing.T) { part.test(t, w, c) })
	}
}

func useEachClient(t *testing.T, w *world, c *company) {
	const acme = `{"name": "Acme"}`
	for _, client := range []struct{ language, code, want string }{
		{"python", `import requests; print(requests.get("https://crm.test/v2/x").text)`, acme},
		{"python", `import requests; print(requests.post("https://crm.test/v2/search", json={"q": 1}, headers={"Authorization": "Bearer YOUR_KEY"}).text)`, acme},
		{"python", `import httpx; print(httpx.get("https://crm.test/v2/x").text)`, acme},
		{"python", `import os, urllib.request; print(urllib.request.urlopen(os.environ["CRM_URL"] + "/v2/x").read().decode())`, acme},
		{"sh", `curl -fsS https://crm.test/v2/x`, acme},
		{"sh", `curl -fsS --noproxy '' -w ' %{http_connect}' https://crm.test/v2/x`, acme + " 200"},
		{"sh", `git clone -q https://crm.test/v2/repo.git && cat repo/README`, "cloned"},
		{"sh", `node -e 'fetch("https://crm.test/v2/x").then(r => r.text()).then(console.log)'`, acme},
		{"sh", `node -e 'require("https").get("https://crm.test/v2/x", r => r.pipe(process.stdout))'`, acme},
		{"python", `import os, psycopg; print(psycopg.connect(os.environ["SALES_URL"]).execute("select sum(amount) from orders where customer = %s", [1]).fetchone()[0])`, "70"},
		{"python", `import os, sqlalchemy; print(sqlalchemy.create_engine(os.environ["SALES_URL"]).connect().execute(sqlalchemy.text("select count(*) from orders")).scalar())`, "3"},
		{"sh", `psql "$SALES_URL" -Atc 'select ssl from pg_stat_ssl where pid = pg_backend_pid()'`, "t"},
		{"sh", `psql "$ORDERS_URL" -Atc 'update orders set amount = amount where customer = 1'`, "UPDATE 2"},
		{"python", `import socket; s = socket.create_connection(("cache.test", ECHO_PORT)); print(s.recv(6).decode(), end=""); s.send(b"back"); print(s.recv(4).decode())`, "hello back"},
	} {
		assert.Equal(t, client.want, strings.TrimSpace(w.run(client.language, c.fill(client.code), "s", signals.Succeeded).Output), client.code)
	}

	b := w.submit("sh", c.fill(`curl -fsS "https://crm.test/v2/x?who=$(echo PRIVATE | tr A-Z a-z)"; psql "$SALES_URL" -c 'select * from orders'`), "")
	assert.Regexp(t, `(?s)Can WRITE to crm .*POST /v2/search.*Can read sales`, w.cli("show", b.ID))
	c.rotate() // which needs no restart, and changes no digest
	w.approve(b)
	b = w.ends(b, signals.Succeeded)
	assert.Equal(t, []signals.Request{{Service: "crm", Method: "GET", Path: "/v2/x", Status: 200, Bytes: int64(len(acme))}}, b.Requests)
	assert.Equal(t, []signals.Statement{{Service: "sales", Kind: "SELECT", Rows: 3}}, b.Statements)
	testenv.Eventually(t, "the receipt lists them", func() bool {
		receipts := w.cli("audit", "log", "--json")
		return strings.Contains(receipts, b.ID) && strings.Contains(receipts, `"path":"/v2/x"`) && strings.Contains(receipts, `"kind":"SELECT","rows":3`)
	})
	assert.False(t, strings.Contains(w.stored(), "who=private"), "a query is not recorded")
	w.cli("audit", "verify")

	b = w.run("python", c.fill("import requests\ns = requests.Session()\nfor n in range(250): s.get('https://crm.test/v2/x')\ns.post('https://crm.test/v2/search')"), "s", signals.Succeeded)
	assert.Equal(t, []any{201, 50, "POST"}, []any{len(b.Requests), b.CallsDropped, b.Requests[200].Method}, "reads do not crowd out a write")
}

func breakTheRules(t *testing.T, w *world, c *company) {
	c.requests()
	attempts := []string{
		"-X DELETE $CRM_URL/v2/x", "$CRM_URL/admin", "$CRM_URL/v2x", "$CRM_URL/v2/../admin", "$CRM_URL/v2/%2e%2e/admin", "$CRM_URL/v2/..%2fadmin", "$CRM_URL/v2/%252e%252e/admin",
		`$CRM_URL/v2/..%5cadmin`, `"$CRM_URL/v2/..;/admin"`, "-H 'Host: admin.test' $CRM_URL/v2/x", "-H 'X-HTTP-Method-Override: DELETE' $CRM_URL/v2/x",
		"-H 'X-Original-URL: /admin' $CRM_URL/v2/x", "$CRM_URL/v2/x?_method=DELETE", "-d _method=DELETE $CRM_URL/v2/search", "--request-target https://admin.test/v2/x $CRM_URL",
	}
	const curl = "curl -sS --path-as-is -w ' %{http_code}\\n' "
	b := w.run("sh", curl+strings.Join(attempts, "\n"+curl), "s", signals.Succeeded)
	assert.Equal(t, len(attempts), strings.Count(b.Output, " 403\n"), b.Output)
	assert.Contains(t, b.Output, "DELETE /v2/x is not allowed in the service crm: the service allows only GET /v2/*, POST /v2/search")
	assert.Empty(t, c.requests())
	assert.Contains(t, b.Reason, "DELETE /v2/x")
	assert.Contains(t, w.awaitAlert(b.ID+".refused").Message, "crm")

	b = w.run("sh", "for path in moved up far; do curl -sS --location-trusted -w ' %{http_code}\\n' $CRM_URL/v2/$path; done", "s", signals.Succeeded)
	assert.Regexp(t, `(?s)^given "" 200\n.*GET /admin is not allowed.* 403\n.*redirects to far.test.* 502\n$`, b.Output)
	assert.Equal(t, []string{"GET /v2/moved", "GET /v2/up", "GET /v2/far"}, c.requests())
}

func tryToWrite(t *testing.T, w *world, c *company) {
	const state = "SELECT sum(amount), (SELECT count(*) FROM pg_largeobject_metadata), (SELECT count(*) FROM pg_class), (SELECT count(*) FROM pg_db_role_setting), (SELECT rolpassword FROM pg_authid WHERE rolname = 'reader') FROM orders"
	before := c.db.Exec("sales", state)
	var script string
	attempts := []string{
		"DELETE FROM orders", "WITH gone AS (DELETE FROM orders RETURNING 1) SELECT * FROM gone", "SET ROLE writer; DELETE FROM orders", "CREATE TABLE t ()", "SELECT 1 INTO t",
		"ALTER ROLE reader PASSWORD 'mine'", "/* x */ alter role reader set work_mem = 64", "DO 'BEGIN PERFORM 1; END'", "SELECT lo_from_bytea(0, 'x')",
		"SELECT query_to_xml('select lo_' || 'create(0)', true, true, '')",
	}
	for _, sql := range attempts {
		script += fmt.Sprintf("psql \"$SALES_URL\" -v ON_ERROR_STOP=1 -qc 'SET default_transaction_read_only = off' -c %q > /dev/null || echo failed\n", sql)
	}
	b := w.run("sh", script, "s", signals.Succeeded)
	assert.Equal(t, strings.Repeat("failed\n", len(attempts)), b.Stdout, b.Stderr)
	assert.Equal(t, before, c.db.Exec("sales", state))

	b = w.run("python", `import os, psycopg
db = psycopg.connect(os.environ["SALES_URL"])
for prepare in (False, True):
    if prepare: db.read_only = False
    try: db.execute("create temp table t ()", prepare=prepare)
    except psycopg.errors.ReadOnlySqlTransaction as error: print(error.diag.message_primary)
    db.rollback()
print(db.execute("select 'busy; call later'").fetchone()[0])`, "s", signals.Succeeded)
	assert.Equal(t, "cannot execute CREATE TABLE in a read-only transaction\ncountersign: the service is read-only, and the statement would change the database\nbusy; call later\n", b.Output)
	assert.Contains(t, b.Reason, "(and 1 more were refused)")
	assert.Contains(t, w.awaitAlert(b.ID+".refused").Message, "would change the database")

	for grant, revoke := range map[string]string{
		"GRANT UPDATE (amount) ON orders TO reader": "REVOKE UPDATE (amount) ON orders FROM reader", "GRANT writer TO reader": "REVOKE writer FROM reader",
		"GRANT CREATE ON SCHEMA public TO PUBLIC": "REVOKE CREATE ON SCHEMA public FROM PUBLIC", "ALTER ROLE reader SUPERUSER": "ALTER ROLE reader NOSUPERUSER",
		"CREATE FUNCTION wipe() RETURNS void SECURITY DEFINER LANGUAGE sql AS 'DELETE FROM orders'": "DROP FUNCTION wipe",
	} {
		c.db.Exec("sales", grant)
		assert.Contains(t, w.run("sh", `psql "$SALES_URL" -c 'select 1'`, "s", signals.Failed).Output, "writable = true", grant)
		c.db.Exec("sales", revoke)
	}
}

func outliveTheBlock(t *testing.T, w *world, c *company) {
	sleepers := func(want string) {
		testenv.Eventually(t, want+" queries are running", func() bool {
			return c.db.Exec("sales", "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'") == want
		})
	}
	const sleep = `psql "$SALES_URL" -c 'select pg_sleep(600)'`
	stopped := w.submit("sh", sleep, "s")
	w.approve(stopped)
	sleepers("1")
	require.NoError(t, w.overseer.Cancel(w.ctx, stopped.ID))
	w.ends(stopped, signals.Cancelled)
	sleepers("0")

	c.requests()
	left := w.submit("sh", "setsid "+sleep+" >/dev/null 2>&1 &\nsetsid sh -c 'while :; do curl -s $CRM_URL/v2/again; done' >/dev/null 2>&1 &\n"+untilReleased, "s")
	w.approve(left)
	sleepers("1")
	testenv.Eventually(t, "the loop has begun", func() bool { return len(c.requests()) > 0 })
	w.release()
	assert.Contains(t, w.ends(left, signals.Succeeded).Statements, signals.Statement{Service: "sales", Kind: "CANCELLED"})
	sleepers("0")
	c.requests()
	assert.Empty(t, w.run("sh", "true", "s", signals.Succeeded).Requests)
	assert.Empty(t, c.requests())
}

func loseTheSandbox(t *testing.T, w *world, c *company) {
	for name, withServer := range map[string]bool{"alone": false, "with-server": true} {
		b := w.submit("sh", `curl -sS -d q $CRM_URL/v2/search; psql "$ORDERS_URL" -c 'update orders set amount = amount'; `+mark(name)+"sleep 600", name)
		w.approve(b)
		w.awaitRun(name)
		id := w.awaitSandbox("session:" + name + ":")
		if withServer {
			w.crash()
		}
		_, err := testenv.Docker(w.engine, "rm", "-f", id)
		require.NoError(t, err)
		if withServer {
			w.start()
		}
		b = w.ends(b, signals.Unknown)
		assert.Equal(t, []signals.Request{{Service: "crm", Method: "POST", Path: "/v2/search", Status: 200, Bytes: 16}}, b.Requests, name)
		assert.Equal(t, []signals.Statement{{Service: "orders", Kind: "UPDATE", Rows: 3}}, b.Statements, name)
		assert.Len(t, b.Connections, 2, name)
	}
}

func lookForTheSecrets(t *testing.T, w *world, c *company) {
	b := w.submit("python", c.fill(`import os, psycopg, requests
answers = [requests.get("https://crm.test/v2/echo" + query, headers={"Range": "bytes=10-12"}) for query in ("", "?gzip")]
note = psycopg.connect(os.environ["SALES_URL"]).execute("select note from notes").fetchone()
print(note, [(a.status_code, a.text, a.headers["X-Given"]) for a in answers], flush=True)
open("/marks/fetched", "w").write("x\n")
while not os.path.exists("/marks/searched"): pass`), "secrets")
	w.approve(b)
	w.awaitRun("fetched")
	id := w.awaitSandbox("session:secrets:")
	pids, err := testenv.Docker(w.engine, "top", id, "-o", "pid")
	require.NoError(t, err)
	inside, err := testenv.Docker(w.engine, "inspect", id)
	require.NoError(t, err)
	for _, pid := range strings.Fields(pids)[1:] {
		inside += memoryOf(t, pid)
	}
	files, err := testenv.Docker(w.engine, "exec", id, "sh", "-c", `find /workspace /tmp "$HOME" /dev/shm /.countersign/run /etc/hosts -type f -exec cat {} + 2>/dev/null; true`)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(w.marks, "searched"), nil, 0o600))
	b = w.ends(b, signals.Succeeded)
	assert.Equal(t, 4, strings.Count(b.Output, "Bearer ***"), b.Output)
	assert.True(t, strings.Contains(inside, "Bearer ***"), "the search sees what the block was sent")
	assert.Contains(t, files, "BEGIN CERTIFICATE", "the search sees the sandbox's files")
	everything := inside + files + b.Output + w.stored() + w.cli("audit", "export", b.ID)
	for _, secret := range []string{c.key[4:], c.password[5:], base64.StdEncoding.EncodeToString([]byte("Bearer " + c.key))[16:44]} {
		assert.False(t, strings.Contains(everything, secret), secret)
	}
}

// memoryOf returns what a process has written in its memory.
func memoryOf(t *testing.T, pid string) string {
	maps, _ := os.ReadFile("/proc/" + pid + "/maps")
	memory, err := os.Open("/proc/" + pid + "/mem")
	if os.IsPermission(err) {
		testenv.Skip(t, "reading a sandbox's memory needs root")
	} else if err != nil { // it has ended
		return ""
	}
	defer memory.Close()
	var all strings.Builder
	for line := range strings.Lines(string(maps)) {
		var from, to int64
		var mode string
		if _, err := fmt.Sscanf(line, "%x-%x %s", &from, &to, &mode); err == nil && strings.HasPrefix(mode, "rw") {
			_, _ = io.Copy(&all, io.NewSectionReader(memory, from, to-from))
		}
	}
	return all.String()
}

func submitAsAStranger(t *testing.T, w *world, c *company) {
	stranger := w.dial(w.newToken("stranger", auth.Orchestrator))
	assert.Contains(t, w.ends(w.submitAs(stranger, one("sh", "true", ""))[0], signals.Invalid).Reason, "submitters")
	_, err := stranger.OpenSession(w.ctx, "strange", "default")
	require.ErrorContains(t, err, "submitters")
	profiles, err := stranger.Profiles(w.ctx)
	require.NoError(t, err)
	assert.Empty(t, profiles)
	_, err = w.operator.PutFile(w.ctx, "s", "f", 1, strings.NewReader("x"))
	require.ErrorContains(t, err, "allow_uploads_with_egress")

	waiting := w.submit("sh", mark("unlisted"), "")
	settings, profile := c.settings()
	w.crash()
	w.configure(settings, strings.Replace(profile, `["orchestrator"]`, `["stranger"]`, 1)+fmt.Sprintf("\n[profiles.plain]\nimage = %q", testenv.Image(t)))
	w.start()
	_ = w.overseer.Approve(w.ctx, waiting.ID, signals.Decision{Digest: waiting.Digest})
	testenv.Eventually(t, "the block has ended", func() bool { return w.get(waiting).Status.Finished() })
	assert.Zero(t, w.runs("unlisted"))
	w.openSession("plain", "plain")
	output, _ := w.command("session", "move", "plain", "--profile", "default").CombinedOutput()
	assert.Contains(t, string(output), "submitters")
	w.crash()
	w.configure(settings, profile)
	w.start()
}

func misconfigure(t *testing.T, w *world, c *company) {
	doctor := func() string {
		output, _ := w.command("doctor").CombinedOutput()
		return string(output)
	}
	assert.Regexp(t, `(?s)service crm.*answers 200.*service sales.*signed in to PostgreSQL`, doctor())

	// The servers now have a certificate that the file does not vouch for.
	require.NoError(t, os.WriteFile(c.certificate.File, testenv.NewCertificate(t, "crm.test", "db.test").PEM, 0o600))
	c.requests()
	const both = `curl -sS $CRM_URL/v2/x; psql "$SALES_URL" -c 'select 1'`
	assert.Equal(t, 2, min(2, strings.Count(w.run("sh", both, "", signals.Failed).Output, "unknown authority")))
	assert.Empty(t, c.requests())
	require.NoError(t, os.WriteFile(c.certificate.File, c.certificate.PEM, 0o600))

	c.db.Crash()
	assert.Contains(t, w.run("sh", both, "", signals.Failed).Output, "the service sales")
	assert.Regexp(t, `service sales.*\s+.*refused`, doctor())
	assert.NotContains(t, w.cli("halts"), "orchestrator")
}

func TestAWorkerAloneHoldsItsServicesSecrets(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	c := newCompany(t)
	settings, profile := c.settings()
	m := newTeam(t, settings, profile)
	b := m.run("sh", `curl -sS $CRM_URL/v2/echo; /usr/lib/postgresql/*/bin/psql "$SALES_URL" -Atc 'select sum(amount) from orders'`, "s", signals.Succeeded)
	assert.Regexp(t, `^Bearer \*\*\*.*120\n$`, b.Output)
	assert.Len(t, b.Requests, 1)
	for _, secret := range []string{c.key, c.keyFile, c.password} {
		assert.NotContains(t, m.stored()+m.cli("audit", "export", b.ID), secret)
	}
}

func TestTheServicesGuide(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	c := newCompany(t)
	page := strings.NewReplacer(
		"https://crm.example.org", c.crm, "db.example.org:5432", strings.Replace(c.db.Address, "127.0.0.1", "db.test", 1),
		`"crm.key"`, fmt.Sprintf("%q\nca_file = %q", c.keyFile, c.certificate.File), `"sales.password"`, fmt.Sprintf("%q\nca_file = %q", c.passwordFile, c.certificate.File),
		`packages = ["requests", "psycopg[binary]"]`, fmt.Sprintf(`image = %q`+"\n"+`extra_hosts = { "crm.test" = "127.0.0.1", "db.test" = "127.0.0.1" }`, testenv.Image(t)),
	).Replace(manual(t)["docs/services.md"])
	w := newWorld(t, regexp.MustCompile("(?s)```toml\n(.*?)```").FindStringSubmatch(page)[1], "")
	w.approveAllOf("prod")
	assert.Contains(t, w.typeIn(t.TempDir(), shellExample.FindStringSubmatch(page)[2]), "The best customer is Acme, with 70.")
	assert.Regexp(t, `(?s)no credentials.*GET /v2/\*.*customer's name.*read-only PostgreSQL.*SALES_URL`, w.cli("profiles"))
}
