package config

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/internal/egress"
)

func load(t *testing.T, text string) (*Config, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "countersign.toml")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return Load(path, "")
}

func profile(t *testing.T, keys string) *Profile {
	t.Helper()
	c, err := Parse("allow_unsandboxed = true\n[profiles.p]\n"+keys, "/etc/countersign", "")
	require.NoError(t, err)
	return c.Profiles["p"]
}

func TestDefaults(t *testing.T) {
	c, err := Load("", "")
	require.NoError(t, err)
	require.Equal(t, 7*24*time.Hour, c.ApprovalTimeout.Duration)
	require.Equal(t, []time.Duration{0, 30 * time.Minute}, []time.Duration{c.SessionIdle.Duration, c.SandboxIdle.Duration})
	p := c.Profiles["default"]
	require.Equal(t, time.Minute, p.Timeout.Duration)
	s := p.Sandbox("")
	require.Equal(t, []any{"python:3-slim", int64(2 << 30), 1.0, int64(256), true}, []any{s.Image, s.MemoryBytes, s.CPUs, s.Processes, s.Watched})
	require.Empty(t, s.Egress)
	require.Equal(t, int64(10<<30), s.WorkspaceBytes)
	// A change to either gives every waiting block a new digest at an upgrade.
	require.Equal(t, "2be2a1a17cda5a9baeed02e46d4e0ac9d1e382a47cb1bb4749b82901d2c5f234", s.Settings)
	require.Equal(t, "6b7f495dca6c61ae022221934bb683e3147754f7679169d58ee49389018aa95b", profile(t, "checkpoints = false").Sandbox("").Settings)
}

func TestImageOverridesOnlyTheDefaultProfile(t *testing.T) {
	c, err := Parse("[profiles.default]\nimage = 'a'\n[profiles.empty]", "/", "b")
	require.NoError(t, err)
	require.Equal(t, "b", c.Profiles["default"].Image)
	require.Equal(t, "python:3-slim", c.Profiles["empty"].Image)
}

func TestSettingsCoverWhatChangesARun(t *testing.T) {
	plain := profile(t, "").Sandbox("").Settings
	for keys, changes := range map[string]bool{
		"init = 'true'": true, "env = {A = '1'}": true, "tmp_size = '2m'": true, "languages = {python = ['pypy']}": true,
		"extra_hosts = {'a.test' = '127.0.0.1'}": true, "description = 'a'": false, "memory = '2g'": false,
	} {
		require.Equal(t, changes, profile(t, keys).Sandbox("").Settings != plain, keys)
	}
}

func TestErrorsNameTheKey(t *testing.T) {
	const p = "[profiles.p]\n"
	for text, want := range map[string]string{
		"leese = '1m'":                               `line 1: the key "leese" is unknown`,
		p + "memroy = '1g'":                          `line 2: the key "profiles.p.memroy" is unknown`,
		p + "services = ['crm']":                     "submitters must list",
		p + "submitters = []":                        "submitters is empty",
		p + "services = ['crm']\nsubmitters = ['a']": "there is no [services.crm]",
		"allow_unsandboxed = true\n" + p + "services = ['crm']\nsubmitters = ['a']\nbackend = 'local'": "need the Docker backend",
		"services.crm.url = 'crm.test'":  "services.crm.url must start with",
		"max_sandboxes = 0":              "max_sandboxes must be at least 1",
		"max_pending = 0":                "max_pending must be at least 1",
		"warm_sandboxes = -1":            "warm_sandboxes must be from 0",
		"lease = '1s'":                   "lease must be from 3s",
		"lease = '1m'\nlease = '2m'":     "lease",
		"allow_unsandboxed = 'yes'":      "allow_unsandboxed",
		"profiles = 1":                   "profiles",
		"[profiles.'a b']":               `profile name "a b"`,
		"webhook.url = 'http://a.test'":  "webhook.url must be",
		"webhook.url = 'https://a.test'": "webhook.secret_file is needed",

		p + "timeout = 60\nmax_timeout = 60":                    `line 2: "timeout": write a positive duration`,
		p + "timeout = 60":                                      "timeout",
		p + "timeout = 1.5":                                     "timeout",
		p + "timeout = true":                                    "timeout",
		p + "timeout = 60s":                                     "timeout",
		p + "timeout = '-1s'":                                   "timeout",
		p + "timeout = ['1s']":                                  "timeout",
		p + "timeout = '1h'\nmax_timeout = '1m'":                "profiles.p.max_timeout",
		p + "memory = 'lots'":                                   "memory",
		p + "memory = -1":                                       "memory",
		p + "memory = 512":                                      "profiles.p.memory must be at least 64MiB",
		p + "checkpoints = false\nworkspace_size = '2g'":        "profiles.p.memory is too small",
		p + "cpus = 'x'":                                        "cpus",
		p + "cpus = nan":                                        "profiles.p.cpus",
		p + "processes = 1.5":                                   "processes",
		p + "processes = -1":                                    "profiles.p.processes",
		p + "backend = 'vm'":                                    "profiles.p.backend",
		p + "image = 'A B'":                                     "profiles.p.image",
		p + "gpus = 'some'":                                     "profiles.p.gpus",
		p + "egress = 'a.test:443'":                             "egress",
		p + "egress = ['https://a.test']":                       "profiles.p.egress",
		p + "env = {'A B' = '1'}":                               "profiles.p.env",
		p + "env = {A = 1}":                                     "env",
		p + "helpers = 'missing.py'":                            "profiles.p.helpers cannot be read",
		p + "venv = 'v'":                                        "profiles.p.venv does not apply to the docker backend",
		p + "languages = {js = []}":                             "profiles.p.languages.js",
		p + "languages = {py = ['a'], python = ['b']}":          "profiles.p.languages",
		p + "extra_hosts = {'a.test' = 'b'}":                    "profiles.p.extra_hosts",
		p + "extra_hosts = {a = '::1', A = '127.0.0.1'}":        "profiles.p.extra_hosts",
		p + "mounts = [{source = 'a', target = 'b'}]":           "profiles.p.mounts",
		p + "mounts = [{source = 'a', target = '/a/../tmp/b'}]": "overlaps the sandbox's own /tmp",

		p + "runtime = 'runsc'":  "unwatched = true",
		p + "runtime = 'gVisor'": "unwatched = true",
		p + "backend = 'local'":  "allow_unsandboxed = true",
		"allow_unsandboxed = true\n[profiles.default]\nbackend = 'local'": `profiles.default.backend cannot be "local"`,
	} {
		t.Run(text, func(t *testing.T) {
			_, err := Parse(text, t.TempDir(), "")
			require.ErrorContains(t, err, want)
			require.NotContains(t, err.Error(), "config.", "Go's type names mean nothing to an operator")
		})
	}
}

func TestErrorsLeaveOutValues(t *testing.T) {
	for _, keys := range []string{"env = 'canary'", "env.A = canary", "env.A = 'canary", "env.A: 'canary'", "env.A 'canary'", "env.A canary=="} {
		_, err := Parse("[profiles.p]\n"+keys, "/", "")
		require.ErrorContains(t, err, "line 2")
		require.NotContains(t, err.Error(), "canary")
	}
}

func TestAnyEditorsFileReadsTheSame(t *testing.T) {
	const clean = "lease = '1m'\n[profiles.p]\ncpus = 2\ninit = '''\na\nb'''\n"
	want, err := load(t, clean)
	require.NoError(t, err)
	require.Equal(t, 2.0, want.Profiles["p"].CPUs)
	wide, err := binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune("\ufeff"+clean)))
	require.NoError(t, err)
	for name, text := range map[string]string{
		"CRLF":       "lease = '1m'\r\n[profiles.p]\r\ncpus = 2\r\ninit = '''\r\na\r\nb'''\r\n",
		"mark":       "\ufeff" + clean,
		"UTF-16":     string(wide),
		"upper case": "LEASE = '1M'\n[PROFILES.p]\nBackend = 'Docker'\nCPUS = 2\nINIT = '''\na\nb'''",
	} {
		got, err := load(t, text)
		require.NoError(t, err, name)
		require.Equal(t, want, got, name)
	}
}

func TestWeakerProfilesSaySo(t *testing.T) {
	require.False(t, profile(t, "runtime = 'runsc'\nunwatched = true").Sandbox("").Watched)
	local := profile(t, "backend = 'local'").Sandbox("")
	require.True(t, local.Unsandboxed)
	require.False(t, local.Watched)
	require.Equal(t, []string{"*"}, local.Egress)
}

func TestProfileResolves(t *testing.T) {
	p := profile(t, "egress = ['A.test:443']\nmounts = [{source = 'data', target = '/data/'}]\nlanguages = {PY = ['pypy']}")
	require.Equal(t, []string{"/etc/countersign/data at /data (read-only)"}, p.Sandbox("").Mounts)
	require.Equal(t, []string{"pypy"}, p.Commands()["python"])
	require.True(t, p.Settings().Egress.Allows(egress.Destination{Host: "a.test", Port: 443}))
}

func TestParseDuration(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"90s": 90 * time.Second, "1h 30m": 90 * time.Minute, "1.5D": 36 * time.Hour,
		"60": 0, "0s": 0, "-1d": 0, "nand": 0, "1e9d": 0, "": 0,
	} {
		got, err := ParseDuration(text)
		require.Equal(t, want, got, text)
		require.Equal(t, want == 0, err != nil, text)
	}
}
