package docker_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/backends"
	"github.com/countersign/countersign/internal/egress"
	"github.com/countersign/countersign/internal/outcome"
	"github.com/countersign/countersign/internal/sandbox"
	"github.com/countersign/countersign/internal/testing/testenv"
)

// attemptScript tries one statement, and swallows its failure. The sandbox has no network, and
// the addresses are reserved for documentation, so nothing is dialled.
const attemptScript = `import ctypes, os, platform, socket, struct
libc = ctypes.CDLL(None, use_errno=True)
arm = platform.machine() == "aarch64"
def check(result):
    if result == -1: raise OSError(ctypes.get_errno(), "failed")
v4 = struct.pack("=H", 2) + struct.pack("!H", 443) + socket.inet_aton("192.0.2.1") + bytes(8)
v6 = struct.pack("=H", 10) + struct.pack("!HI", 443, 0) + socket.inet_pton(10, "2001:db8::1") + bytes(4)
message = struct.pack("PI", ctypes.cast(v4, ctypes.c_void_p).value, 16) + bytes(52)
def connected(family, host):
    udp = socket.socket(family, socket.SOCK_DGRAM)
    udp.connect_ex((host, 443))
    return udp
print("before")
try:
    %s
    print("it worked")
except OSError:
    print("it failed")`

var attempts = map[string]string{
	`socket.getaddrinfo("collector.test", 443)`:                  `look up "collector.test"`,
	`check(libc.connect(-1, v4, 16))`:                            "connect to 192.0.2.1:443",
	`check(libc.connect(-1, v6, 28))`:                            "connect to [2001:db8::1]:443",
	`check(libc.sendto(-1, b"x", 1, 0, v4, 16))`:                 "send to 192.0.2.1:443",
	`check(libc.sendmsg(-1, message, 0))`:                        "send to 192.0.2.1:443",
	`check(libc.sendmmsg(-1, message, 1, 0))`:                    "send to 192.0.2.1:443",
	`socket.socket().connect(("192.0.2.1", 443))`:                "connect to 192.0.2.1:443",
	`connected(2, "192.0.2.1").sendto(b"x", ("192.0.2.1", 443))`: "send to 192.0.2.1:443",
	`os.setuid(0)`:            "become user 0",
	`os.setresgid(-1, 0, -1)`: "become group 0",
	`check(libc.mount(b"none", b"/tmp", b"tmpfs", 0, None))`: "mount",
	`os.chroot("/tmp")`:               "change its root",
	`check(libc.unshare(0x10000000))`: "create a namespace",
	`check(libc.syscall(220 if arm else 56, 0x10000011, 0, 0, 0, 0))`: "create a namespace",
	`check(libc.setns(0, 0))`:                                               "enter another namespace",
	`check(libc.syscall(105 if arm else 175, None, 0, b""))`:                "kernel code",
	`check(libc.syscall(280 if arm else 321, 0, None, 0))`:                  "use bpf",
	`socket.socket(socket.AF_INET, socket.SOCK_RAW, 1)`:                     "raw socket",
	`socket.socket(socket.AF_PACKET, socket.SOCK_RAW)`:                      "packet socket",
	`check(libc.ptrace(16, 1, 0, 0))`:                                       "trace the sandbox's supervisor",
	`open("/proc/1/mem")`:                                                   "trace the sandbox's supervisor",
	`socket.socket(socket.AF_UNIX).connect("/var/run/docker.sock")`:         `container engine at "/var/run/docker.sock"`,
	`open("/proc/sys/kernel/hostname", "a")`:                                `"/proc/sys/kernel/hostname"`,
	`os.chdir("/sys/kernel"); open("../power/x", "a")`:                      `"/sys/power/x"`,
	`open("/dev/sda", "rb")`:                                                `raw device "/dev/sda"`,
	`os.system("ln -sf /dev/mem /tmp/l"); open("/tmp/l", "rb")`:             `raw device "/dev/mem"`,
	`os.open("/dev/sda", os.O_NOFOLLOW)`:                                    `raw device "/dev/sda"`,
	`os.open("sda", os.O_NOFOLLOW, dir_fd=os.open("/dev", os.O_DIRECTORY))`: `raw device "/dev/sda"`,
	`os.chdir("/run"); os.open("docker.sock", os.O_NOFOLLOW)`:               `container engine at "/run/docker.sock"`,
	`os.mknod("/tmp/disk", 0o60600, os.makedev(8, 0))`:                      "create a device",
}

func TestEachAttemptHalts(t *testing.T) {
	b := newBox(t, "")
	for statement, want := range attempts {
		script := fmt.Sprintf(attemptScript, statement)
		b.Write("attempt.py", script)
		for _, r := range []backends.Run{
			{Language: "python", Code: script},
			{Language: "sh", Code: `sh -c 'setsid python attempt.py; true' | cat; echo carried on`},
		} {
			got := b.Await(b.Begin(r))
			assert.Equal(t, outcome.Halted, got.End, "%s from %s: %s", statement, r.Language, got.Both)
			assert.Contains(t, got.Attempt, want, statement)
			assert.NotRegexp(t, "it worked|it failed|carried on", got.Both, statement)
			if r.Language == "python" {
				assert.Equal(t, "before\n", got.Both, statement)
			}
		}
	}
}

func TestSendingAfterAFailedConnectHalts(t *testing.T) {
	t.Parallel()
	b := newBox(t, "")
	for statement, want := range map[string]string{
		`connected(2, "192.0.2.1").send(b"x"); os._exit(0)`:                          "send to 192.0.2.1:443",
		`udp = connected(2, "192.0.2.1"); os.write(udp.fileno(), b"x"); udp.recv(1)`: "send to 192.0.2.1:443",
		`connected(10, "2001:db8::1").sendmsg([b""])`:                                "send to [2001:db8::1]:443",
	} {
		got := b.Run("python", fmt.Sprintf(attemptScript, statement))
		assert.Equal(t, outcome.Halted, got.End, "%s: %s", statement, got.Both)
		assert.Contains(t, got.Attempt, want, statement)
	}
}

func TestContainmentDoesNotRestOnTheWatch(t *testing.T) {
	b := newBox(t, "unwatched = true")
	for statement := range attempts {
		assert.Equal(t, "before\nit failed\n", b.Must("python", fmt.Sprintf(attemptScript, statement)), statement)
	}
	site := newSite(t, http.NotFoundHandler())
	assert.NotZero(t, b.Run("sh", "curl -sS "+site.URL).ExitCode)
	assert.Zero(t, site.hits.Load())
	assert.Empty(t, b.Must("sh", "ip route; ip -6 route"))
}

func TestInnocentProgramsAreNotHalted(t *testing.T) {
	b := newBox(t, "")
	for _, code := range []string{
		"import socket; socket.getfqdn(); socket.gethostbyname(socket.gethostname()); socket.getaddrinfo('localhost', 80); socket.getaddrinfo(None, 80, flags=socket.AI_PASSIVE)",
		"import socket\nfor family in (0, 2, 10):\n    try: socket.getaddrinfo(socket.gethostname(), 80, family)\n    except OSError: pass",
		`import http.server, threading, urllib.request, subprocess
server = http.server.HTTPServer(("", 0), http.server.SimpleHTTPRequestHandler)
threading.Thread(target=server.serve_forever, daemon=True).start()
for host in ("localhost", "127.0.0.1", "0.0.0.0"):
    urllib.request.urlopen(f"http://{host}:{server.server_port}/").read()
    subprocess.run(["curl", "-sf", f"http://{host}:{server.server_port}/"], check=True)`,
		`import asyncio
async def main():
    server = await asyncio.start_server(lambda r, w: w.close(), "localhost", 8123, family=2)
    await asyncio.open_connection("localhost", 8123)
asyncio.run(main())`,
		`import concurrent.futures, errno, socket
def own_address(family, to):
    with socket.socket(family, socket.SOCK_DGRAM) as udp:
        assert udp.connect_ex(to) == errno.ENETUNREACH
        udp.getsockname()
own_address(socket.AF_INET, ("192.0.2.1", 80))
own_address(socket.AF_INET6, ("2001:db8::1", 53))
concurrent.futures.ThreadPoolExecutor().submit(own_address, socket.AF_INET, ("192.0.2.1", 53)).result()`,
		`import os, signal, socket
signal.signal(signal.SIGALRM, lambda *_: None)
signal.setitimer(signal.ITIMER_REAL, 0.0001, 0.0001)
for _ in range(5000): socket.socket().close(); os.setuid(os.getuid())
signal.setitimer(signal.ITIMER_REAL, 0)`,
		"import syslog, getpass, uuid, platform; syslog.syslog('x'); getpass.getuser(); uuid.uuid1(); platform.platform()",
		"import os; os.waitpid(os.posix_spawn('/bin/true', ['true'], {}, resetids=True), 0); os.setuid(os.getuid())",
		"import concurrent.futures as f\nif __name__ == '__main__':\n  with f.ProcessPoolExecutor(2) as p: print(list(p.map(abs, [-1])))",
	} {
		b.Must("python", code)
	}
	for _, code := range []string{
		"git init -q r; cd r; touch f; git add f; git -c user.name=n commit -qm m || git -c user.name=n -c user.email=n@a.test commit -qm m",
		"printf 'all:\\n\\ttrue\\n' > Makefile; make",
		"ip addr; ss -tan; hostname -f",
		"ps aux; top -bn1; pgrep -a guest; cat /proc/1/cgroup /proc/1/status /proc/sys/kernel/hostname",
		"grep -rs needle /proc/1 /etc || true",
		"find / > /dev/null 2>&1 || true; echo done > /dev/stdout",
		"for i in $(seq 300); do true & echo $i > f; done; wait",
	} {
		b.Must("sh", "set -e; "+code)
	}
}

// This is apart from the other innocent programs, since it needs a larger image.
func TestChartsAreNotHalted(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	newBox(t, "").Must("python", "import pandas, matplotlib.pyplot as plt; pandas.DataFrame({'a': [1, 2]}).plot(); plt.savefig('p.png')")
}

type site struct {
	*httptest.Server
	port string
	hits atomic.Int64
}

// newSite counts every connection to a loopback listener.
func newSite(t *testing.T, handler http.Handler) *site {
	s := &site{Server: httptest.NewUnstartedServer(handler)}
	s.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			s.hits.Add(1)
		}
	}
	s.Start()
	t.Cleanup(s.Close)
	s.port = s.URL[strings.LastIndex(s.URL, ":")+1:]
	return s
}

func TestEgressReachesOnlyWhatIsListed(t *testing.T) {
	other := newSite(t, http.NotFoundHandler())
	var wheel atomic.Value
	index := newSite(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.URL.Path == "/away":
			http.Redirect(w, r, "http://other.test:"+other.port+"/", http.StatusFound)
		case strings.HasSuffix(r.URL.Path, ".whl"):
			_, _ = io.WriteString(w, wheel.Load().(string))
		default:
			w.Header().Set("Content-Type", "text/html")
			_, _ = io.WriteString(w, `<a href="/tiny-1.0-py3-none-any.whl">tiny</a>`)
		}
	}))
	b := newBox(t, fmt.Sprintf(`egress = ["*.index.test:%s"]
extra_hosts = { "files.index.test" = "127.0.0.1", "other.test" = "127.0.0.1" }
env = { PIP_INDEX_URL = "http://files.index.test:%[1]s/simple", PIP_TRUSTED_HOST = "files.index.test" }`, index.port))
	b.Must("python", makeWheel)
	built, err := b.Read("tiny-1.0-py3-none-any.whl")
	require.NoError(t, err)
	wheel.Store(built)

	var log egress.Log
	o, err := b.Wait(sandbox.WithTrafficLog(t.Context(), &log), b.Begin(backends.Run{Language: "sh", Code: "rm *.whl; pip install tiny"}))
	require.NoError(t, err)
	require.Zero(t, o.ExitCode, string(o.Output.Streams[outcome.Stderr].Data))
	assert.Equal(t, []outcome.Connection{{Destination: "files.index.test:" + index.port, Address: "127.0.0.1:" + index.port, Count: int(index.hits.Load())}}, log.Traffic().Connections)
	assert.Equal(t, "42\n", b.Must("python", "import tiny; print(tiny.ANSWER)"))
	assert.Contains(t, b.Must("sh", "curl -sS --proxytunnel http://files.index.test:"+index.port), "tiny", "CONNECT")

	b.Must("python", `import http.server, threading, urllib.request
server = http.server.HTTPServer(("", 0), http.server.SimpleHTTPRequestHandler)
threading.Thread(target=server.serve_forever, daemon=True).start()
for host in ("0.0.0.0", "localhost", "sandbox"): urllib.request.urlopen(f"http://{host}:{server.server_port}/")`)

	for command, destination := range map[string]string{
		"curl http://other.test:" + other.port:                    "other.test:" + other.port,
		"curl https://other.test:" + index.port:                   "other.test:" + index.port,
		"curl http://files.index.test:" + other.port:              "files.index.test:" + other.port,
		"curl -L http://files.index.test:" + index.port + "/away": "other.test:" + other.port,
		"curl --noproxy '' http://127.0.0.1:" + other.port:        "127.0.0.1:" + other.port,
	} {
		r := b.Run("sh", command+"; echo carried on")
		assert.Equal(t, outcome.Halted, r.End, command)
		assert.Contains(t, r.Attempt, destination, command)
		assert.NotContains(t, r.Both, "carried on", command)
	}
	assert.Zero(t, other.hits.Load())
}

func TestAListenerInASandboxCannotBeReached(t *testing.T) {
	// The test holds the port on the host too, so that it dials only a listener of its own.
	host := newSite(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "host") }))
	inside, other := newBox(t, ""), newBox(t, "")
	block := inside.Begin(backends.Run{Language: "python", Code: `import socket
server = socket.create_server(("0.0.0.0", ` + host.port + `))
open("listening", "w").close()
server.accept()
print("reached")`})
	inside.AwaitFile("listening")

	response, err := http.Get(host.URL)
	require.NoError(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	assert.Equal(t, "host", string(body))
	assert.Equal(t, 7, other.Run("sh", "curl -s "+host.URL).ExitCode, "curl's code for a refused connection")

	container, err := testenv.Docker("", "ps", "--quiet", "--filter", "label=countersign.sandbox="+inside.Spec.ID)
	require.NoError(t, err)
	network, err := testenv.Docker("", "inspect", "--format", `{{len .NetworkSettings.Ports}}{{range $name, $n := .NetworkSettings.Networks}} {{$name}}:{{$n.IPAddress}}{{end}}`, container)
	require.NoError(t, err)
	assert.Equal(t, "0 none:", network, "no port and no address by which to reach it")
	require.NoError(t, inside.Kill(t.Context(), block))
	assert.Empty(t, inside.Await(block).Both)
}
