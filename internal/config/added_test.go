package config

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/backends"
)

// parseWithAdded reads the keys of the profile "p", for a worker that adds the backend "mine".
func parseWithAdded(keys string, guarantees backends.Guarantees) (*Config, error) {
	mine := backends.Definition{Name: "mine", Guarantees: guarantees, New: func(backends.Settings) (backends.Backend, error) { return nil, nil }}
	return Parse("allow_unsandboxed = true\n[profiles.p]\n"+keys, "/etc/countersign", "", mine)
}

func TestAnAddedBackendsGuaranteesReachItsSandbox(t *testing.T) {
	anywhere, hashes := []string{"*"}, map[string]string{}
	for name, c := range map[string]struct {
		guarantees           backends.Guarantees
		options              string
		unsandboxed, watched bool
		egress               []string
	}{
		"none":               {unsandboxed: true, egress: anywhere},
		"none, with options": {options: "options = { region = 'west' }", unsandboxed: true, egress: anywhere},
		"isolates the host":  {guarantees: backends.Guarantees{IsolatesHost: true}, egress: anywhere},
		"blocks the network": {guarantees: backends.Guarantees{BlocksNetwork: true}, unsandboxed: true},
		"detects escapes":    {guarantees: backends.Guarantees{DetectsEscapes: true}, unsandboxed: true, watched: true, egress: anywhere},
		"all":                {guarantees: backends.Guarantees{IsolatesHost: true, BlocksNetwork: true, DetectsEscapes: true}, watched: true},
	} {
		t.Run(name, func(t *testing.T) {
			config, err := parseWithAdded("backend = 'mine'\n"+c.options, c.guarantees)
			require.NoError(t, err)
			s := config.Profiles["p"].Sandbox("")
			assert.Equal(t, "mine", s.Backend)
			assert.True(t, s.AddedBackend)
			assert.Equal(t, c.unsandboxed, s.Unsandboxed)
			assert.Equal(t, c.watched, s.Watched)
			assert.Equal(t, c.egress, s.Egress)
			assert.Empty(t, hashes[s.Settings], "another case has the same settings hash")
			hashes[s.Settings] = name
		})
	}
}

func TestAddedBackendRefusals(t *testing.T) {
	for keys, want := range map[string]string{
		"backend = 'other'":                        `profiles.p.backend must be "docker", "azure" or "local", or a backend that your own worker program adds`,
		"options = { a = 'b' }":                    "profiles.p.options does not apply to the docker backend",
		"backend = 'local'\noptions = { a = 'b' }": "profiles.p.options does not apply to the local backend",
		"backend = 'mine'\nmemory = '1GiB'":        "profiles.p.memory does not apply to the mine backend",
	} {
		_, err := parseWithAdded(keys, backends.Guarantees{})
		assert.EqualError(t, err, want, keys)
	}
}
