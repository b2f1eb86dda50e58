package bench

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/internal/testing/testenv"
)

// BenchmarkServices runs each program in a sandbox, and in a container on the host's network that holds the secret itself.
func BenchmarkServices(b *testing.B) {
	const password = "the-password"
	certificate, db := testenv.NewCertificate(b, "crm.test", "db.test"), testenv.StartPostgres(b)
	db.Exec("postgres", "CREATE ROLE reader LOGIN PASSWORD '"+password+"'; CREATE TABLE t AS SELECT n, md5(n::text) FROM generate_series(1, 1000000) n; GRANT SELECT ON t TO reader; VACUUM t")
	db.RequirePasswords(certificate)
	api := certificate.Serve(b, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, strings.Repeat("x", 1000)) }))
	crm, sales := fmt.Sprint("https://crm.test:", api.Listener.Addr().(*net.TCPAddr).Port), strings.Replace(db.Address, "127.0.0.1", "db.test", 1)+"/postgres"
	secret := filepath.Join(b.TempDir(), "secret")
	require.NoError(b, os.WriteFile(secret, []byte(password), 0o600))
	s := startServerOn(b, *toolsImage, fmt.Sprintf(`profiles.default.services = ["crm", "sales"]
profiles.default.submitters = ["orchestrator"]
profiles.default.extra_hosts = { "crm.test" = "127.0.0.1", "db.test" = "127.0.0.1" }
services.crm = { url = %q, secret_file = %[3]q, ca_file = %[4]q }
services.sales = { url = "postgres://reader@%[2]s", secret_file = %[3]q, ca_file = %[4]q }`, crm, sales, secret, certificate.File))

	// Each program prints how many seconds its work took.
	seconds := func(printed string) time.Duration {
		took, err := strconv.ParseFloat(strings.TrimSpace(printed), 64)
		require.NoError(b, err)
		return time.Duration(took * float64(time.Second))
	}
	both := func(runs int, prepare, work string) (ours, direct float64) {
		code := "import os, time, psycopg, requests\n" + prepare + "\nstart = time.perf_counter()\n" + work + "\nprint(time.perf_counter() - start)"
		first, second := interleave(runs, func(int) time.Duration {
			block, err := s.submit(b.Context(), "warm", code)
			require.NoError(b, err)
			require.NoError(b, s.approve(b.Context(), block))
			block, err = s.orchestrator.Wait(b.Context(), block.ID)
			require.NoError(b, err)
			return seconds(block.Output)
		}, func(int) time.Duration {
			printed, err := testenv.Docker("", "run", "--rm", "--network", "host", "--add-host", "crm.test:127.0.0.1", "--add-host", "db.test:127.0.0.1",
				"-v", certificate.File+":/ca.pem", "-e", "REQUESTS_CA_BUNDLE=/ca.pem", "-e", "CRM_URL="+crm, "-e", "SALES_URL=postgresql://reader:"+password+"@"+sales,
				*toolsImage, "python", "-c", code)
			require.NoError(b, err)
			return seconds(printed)
		})
		return first.milliseconds(50), second.milliseconds(50)
	}
	const requests = 150
	for name, client := range map[string]string{"request-kept-alive": "requests.Session()", "request-new-connection": "requests"} {
		ours, direct := both(15, "client = "+client, fmt.Sprintf("for _ in range(%d): client.get(os.environ['CRM_URL']).raise_for_status()", requests))
		report(b, (ours-direct)/requests, name+"-extra-ms")
	}
	report(b, s.extraMemory(func() {
		ours, direct := both(5, "db = psycopg.connect(os.environ['SALES_URL'])", "assert len(db.execute('select * from t').fetchall()) == 1_000_000")
		compare(b, "rows", ours, direct, "ms")
	}), "extra-MiB")
}
