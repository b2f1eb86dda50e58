package docker

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"

	"github.com/docker/docker/client"
	"github.com/docker/go-connections/tlsconfig"
)

// configDir is where the docker command keeps its settings.
func configDir() string {
	home, _ := os.UserHomeDir()
	return cmp.Or(os.Getenv("DOCKER_CONFIG"), filepath.Join(home, ".docker"))
}

// newClient finds the engine as the docker command does: the configured
// address, then DOCKER_HOST, then the current context, then the usual socket.
func newClient(configured string) (*client.Client, error) {
	host := cmp.Or(configured, os.Getenv(client.EnvOverrideHost))
	var tlsOptions *tlsconfig.Options
	verify := os.Getenv(client.EnvTLSVerify) != ""
	wantsTLS := verify || os.Getenv("DOCKER_TLS") != ""
	if host == "" {
		var err error
		host, tlsOptions, err = currentContext()
		if err != nil {
			return nil, err
		}
	} else if wantsTLS && strings.HasPrefix(host, "tcp://") {
		tlsOptions = tlsFiles(cmp.Or(os.Getenv(client.EnvOverrideCertPath), configDir()), !verify)
	}
	if strings.HasPrefix(host, "ssh://") {
		return nil, fmt.Errorf("the engine at %s needs ssh, which is not supported: forward its socket with `ssh -L` and set docker.host to that", host)
	}
	// As for the docker command, the client has a tcp:// engine reached through HTTP_PROXY, unless NO_PROXY names it.
	transport := &http.Transport{MaxIdleConnsPerHost: 16}
	if tlsOptions != nil {
		var err error
		if transport.TLSClientConfig, err = tlsconfig.Client(*tlsOptions); err != nil {
			return nil, fmt.Errorf("load the engine's TLS files: %w", err)
		}
	}
	return client.NewClientWithOpts(
		client.WithHTTPClient(&http.Client{Transport: transport, CheckRedirect: client.CheckRedirect}),
		client.WithHost(host), client.WithAPIVersionNegotiation())
}

func tlsFiles(dir string, skipVerify bool) *tlsconfig.Options {
	present := func(name string) string {
		if _, err := os.Stat(filepath.Join(dir, name)); err != nil {
			return ""
		}
		return filepath.Join(dir, name)
	}
	return &tlsconfig.Options{CAFile: present("ca.pem"), CertFile: present("cert.pem"), KeyFile: present("key.pem"), InsecureSkipVerify: skipVerify}
}

func readJSON(path string, into any) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	return json.Unmarshal(data, into)
}

func currentContext() (host string, tlsOptions *tlsconfig.Options, err error) {
	var settings struct{ CurrentContext string }
	_ = readJSON(filepath.Join(configDir(), "config.json"), &settings) // as with docker, no file means the default
	name := cmp.Or(os.Getenv("DOCKER_CONTEXT"), settings.CurrentContext, "default")
	if name == "default" {
		return client.DefaultDockerHost, nil, nil
	}
	var meta struct {
		Endpoints map[string]struct {
			Host          string
			SkipTLSVerify bool
		}
	}
	id := fmt.Sprintf("%x", sha256.Sum256([]byte(name)))
	if err := readJSON(filepath.Join(configDir(), "contexts", "meta", id, "meta.json"), &meta); err != nil {
		return "", nil, fmt.Errorf("read the Docker context %q: %w: choose another with `docker context use`", name, err)
	}
	endpoint := meta.Endpoints["docker"]
	tlsOptions = tlsFiles(filepath.Join(configDir(), "contexts", "tls", id, "docker"), endpoint.SkipTLSVerify)
	if tlsOptions.CAFile == "" && tlsOptions.CertFile == "" && !endpoint.SkipTLSVerify {
		tlsOptions = nil
	}
	return endpoint.Host, tlsOptions, nil
}
