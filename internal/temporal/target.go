package temporal

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"

	"go.temporal.io/sdk/contrib/envconfig"

	"github.com/countersign/countersign/internal/config"
	"github.com/countersign/countersign/internal/secret"
)

// ErrNoAddress means that nothing names the cluster.
var ErrNoAddress = errors.New("the Temporal cluster's address is needed: give --temporal-address HOST:PORT, or set TEMPORAL_ADDRESS")

// Target says how to reach a namespace.
type Target struct {
	Address, Namespace string
	// TLS is nil for a connection in the clear.
	TLS       *tls.Config
	Authority string
	// Headers go with every call. An API key is one of them.
	Headers headers
}

type headers map[string]string

// GetHeaders implements the SDK's HeadersProvider.
func (h headers) GetHeaders(context.Context) (map[string]string, error) { return h, nil }

// LoadTarget reads the TEMPORAL_* variables and temporal.toml, as Temporal's own tools
// do. A non-empty address replaces theirs. Credentials are added to secrets.
func LoadTarget(address string, secrets *secret.Set) (Target, error) {
	profile, err := envconfig.LoadClientConfigProfile(envconfig.LoadClientConfigProfileOptions{})
	if err != nil {
		return Target{}, fmt.Errorf("read Temporal's settings: %w", err)
	}
	secrets.Add(profile.APIKey)
	options, err := profile.ToClientOptions(envconfig.ToClientOptionsRequest{})
	if err != nil {
		return Target{}, fmt.Errorf("read Temporal's settings: %w: check the TEMPORAL_TLS_* variables", err)
	}
	t := Target{
		Address: cmp.Or(address, profile.Address), Namespace: cmp.Or(profile.Namespace, "default"),
		TLS: options.ConnectionOptions.TLS, Authority: profile.Authority, Headers: headers{},
	}
	for name, value := range profile.GRPCMeta {
		if t.Headers[name] = value; name == "authorization" {
			secrets.Add(strings.TrimPrefix(value, "Bearer "))
		}
	}
	if profile.APIKey != "" {
		t.Headers["authorization"] = "Bearer " + profile.APIKey
	}
	host, port, _ := net.SplitHostPort(t.Address)
	_, badPort := strconv.ParseUint(port, 10, 16)
	switch {
	case t.Address == "":
		return t, ErrNoAddress
	case host == "" || badPort != nil:
		return t, fmt.Errorf("the Temporal address %.100q is not host:port: give one such as temporal.example.com:7233", t.Address)
	case new(secret.Set).In(t.Headers["authorization"]):
		return t, errors.New("TEMPORAL_API_KEY is a Countersign token, which is for the door: unset it, or give the cluster's own key")
	case t.Headers["authorization"] != "" && t.TLS == nil && !config.IsLoopback(host):
		return t, fmt.Errorf("the API key would cross the network in the clear to %s: set TEMPORAL_TLS=true", t.Address)
	case profile.Codec != nil && profile.Codec.Endpoint != "":
		return t, errors.New("a payload codec is set, and the door must read payloads: unset TEMPORAL_CODEC_ENDPOINT, or choose a TEMPORAL_PROFILE without one")
	}
	return t, nil
}
