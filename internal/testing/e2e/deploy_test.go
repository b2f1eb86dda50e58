package e2e

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/internal/testing/testenv"
)

func TestTheComposeStackHasNoDefaultPasswordAndNoOpenPort(t *testing.T) {
	t.Parallel()
	compose := func(env ...string) ([]byte, error) {
		cmd := exec.Command(testenv.Tool(t, "docker-compose"), "--env-file", os.DevNull, "--file", "../../../deploy/compose.yaml", "config", "--format", "json")
		cmd.Env = append(env, "DOCKER_GID=999", "HOME="+t.TempDir())
		return cmd.CombinedOutput()
	}
	output, err := compose()
	require.Error(t, err)
	assert.Contains(t, string(output), "POSTGRES_PASSWORD")

	output, err = compose("POSTGRES_PASSWORD=made-up")
	require.NoError(t, err, "%s", output)
	var stack struct {
		Services map[string]struct {
			Image      string
			Entrypoint []string
			Command    []string
			Ports      []struct {
				HostIP string `json:"host_ip"`
			}
			Volumes  []struct{ Source string }
			Networks map[string]any
		}
	}
	require.NoError(t, json.Unmarshal(output, &stack), "%s", output)
	var published, commands []string
	for name, service := range stack.Services {
		for _, port := range service.Ports {
			published = append(published, name+" "+port.HostIP)
		}
		if service.Image == "countersign" && service.Entrypoint == nil {
			commands = append(commands, service.Command[0])
			assert.Contains(t, service.Networks, "default", "%s needs a way out, for egress, Azure or notifications", name)
			output, err := exec.Command("countersign", append(service.Command, "--help")...).CombinedOutput()
			require.NoError(t, err, "%s: %s", name, output)
			assert.Equal(t, name == "serve", slices.Contains(service.Volumes, struct{ Source string }{"serve"}), "only the server has its data")
		}
	}
	assert.Equal(t, []string{"serve 127.0.0.1", "serve 127.0.0.1"}, published)
	assert.ElementsMatch(t, []string{"serve", "worker", "worker"}, commands)
}

func TestARemoteEngineIsReachedThroughTheProxyAsDockerDoes(t *testing.T) {
	t.Parallel()
	var asked atomic.Value
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		asked.Store(r.Host)
		w.WriteHeader(http.StatusBadGateway)
	}))
	defer proxy.Close()
	doctor := emptyWorld(t, "", "", "")
	doctor.engine = "tcp://engine.test:2375"
	doctor.configure("", "")
	doctor.engine = ""
	cmd := doctor.command("doctor")
	cmd.Env = append(cmd.Env, "HTTP_PROXY="+proxy.URL, "NO_PROXY=", "no_proxy=")
	require.Error(t, cmd.Run())
	assert.Equal(t, "engine.test:2375", asked.Load())
}
