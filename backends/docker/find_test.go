package docker

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/docker/docker/client"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/backends"
)

// No client here is asked to connect.
func TestTheEngineIsFoundAsDockerFindsIt(t *testing.T) {
	for name, c := range map[string]struct{ configured, envHost, envContext, current, want, problem string }{
		"the usual socket":    {want: client.DefaultDockerHost},
		"the current context": {current: "a", want: "tcp://a.test:2375"},
		"DOCKER_CONTEXT":      {envContext: "b", current: "a", want: "tcp://b.test:2375"},
		"the default context": {envContext: "default", current: "a", want: client.DefaultDockerHost},
		"DOCKER_HOST":         {envHost: "tcp://env.test:1", envContext: "b", current: "a", want: "tcp://env.test:1"},
		"the configuration":   {configured: "tcp://file.test:1", envHost: "tcp://env.test:1", want: "tcp://file.test:1"},
		"a missing context":   {current: "gone", problem: `Docker context "gone"`},
		"ssh":                 {envHost: "ssh://a.test", problem: "ssh -L"},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			for key, value := range map[string]string{
				"DOCKER_CONFIG": dir, "DOCKER_HOST": c.envHost, "DOCKER_CONTEXT": c.envContext, "DOCKER_TLS": "", "DOCKER_TLS_VERIFY": "",
			} {
				t.Setenv(key, value)
			}
			require.NoError(t, os.WriteFile(filepath.Join(dir, "config.json"), fmt.Appendf(nil, `{"currentContext": %q}`, c.current), 0o600))
			for _, context := range []string{"a", "b"} {
				meta := filepath.Join(dir, "contexts", "meta", fmt.Sprintf("%x", sha256.Sum256([]byte(context))))
				require.NoError(t, os.MkdirAll(meta, 0o700))
				require.NoError(t, os.WriteFile(filepath.Join(meta, "meta.json"), fmt.Appendf(nil, `{"Endpoints": {"docker": {"Host": "tcp://%s.test:2375"}}}`, context), 0o600))
			}
			found, err := newClient(c.configured)
			if c.problem != "" {
				require.ErrorContains(t, err, c.problem)
				return
			}
			require.NoError(t, err)
			require.Equal(t, c.want, found.DaemonHost())
		})
	}
}

func TestAnEngineThatCannotBeLocatedSaysWhyAtEveryUse(t *testing.T) {
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	t.Setenv("DOCKER_HOST", "")
	t.Setenv("DOCKER_CONTEXT", "gone")
	engine := NewEngine(Options{})
	require.Error(t, engine.missing)
	b, ctx := &backend{Engine: engine}, t.Context()
	second := func(_ any, err error) error { return err }
	for _, err := range []error{
		second(engine.Version(ctx)), second(b.Resolve(ctx)), second(b.List(ctx)), second(b.StartParser(ctx, "image", nil)),
		second(b.Create(ctx, backends.Spec{ID: "s", ImageID: "image"})), second(b.Attach(ctx, backends.Spec{ID: "s"})), b.Remove(ctx, "s"),
	} {
		assert.Equal(t, engine.missing, err)
	}
}
