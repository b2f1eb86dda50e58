// Package azure runs blocks in Azure Container Apps dynamic sessions.
//
// The service offers a Jupyter kernel and a folder. It has no exit codes or
// cancellation, cuts output silently, and replaces an expired session with an
// empty one. The Python in wrapper/ makes up for each of those.
package azure

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"

	"github.com/countersign/countersign/backends"
	"github.com/countersign/countersign/internal/sandbox"
	"github.com/countersign/countersign/internal/secret"
)

const (
	apiVersion = "2025-10-02-preview"
	poolScope  = "https://dynamicsessions.io/.default"
	// maxCode is a conservative size limit for a block, since the service does not publish its own. It is 64 KiB once encoded.
	maxCode = 48 << 10
)

// Options configures the backend of one profile.
type Options struct {
	Settings sandbox.Settings
	Pool     sandbox.Pool
	// HostSecret is the key from which session identifiers are derived. It must last as long as the host's ledger.
	HostSecret []byte
	// Secrets receives every credential, token and session identifier, so that they can be masked. With nil, only the
	// backend's own errors are masked.
	Secrets *secret.Set
	// Credential signs in. Nil means the one kind that the profile names.
	Credential azcore.TokenCredential
	// Transport carries every request. Nil means http.DefaultTransport.
	Transport http.RoundTripper
}

type backend struct {
	settings   sandbox.Settings
	declared   sandbox.Pool
	hostSecret []byte
	pool       *client
}

// New returns a profile's backend. It connects to nothing.
func New(o Options) (backends.Backend, error) {
	if !strings.HasPrefix(strings.ToLower(o.Pool.Endpoint), "https://") {
		return nil, errors.New("the Azure backend needs a profile with an https:// endpoint")
	}
	if len(o.HostSecret) == 0 {
		return nil, errors.New("the Azure backend needs the host's secret")
	}
	if o.Secrets == nil {
		o.Secrets = &secret.Set{}
	}
	o.Secrets.Add(o.Pool.Secret)
	httpClient := &http.Client{Transport: o.Transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	if o.Credential == nil {
		var err error
		o.Credential, err = newCredential(o.Pool, o.Secrets, httpClient)
		if err != nil {
			return nil, fmt.Errorf("set up the %s credential: %s", o.Pool.Credential, o.Secrets.String(err.Error()))
		}
	}
	return &backend{settings: o.Settings, declared: o.Pool, hostSecret: o.HostSecret, pool: &client{
		endpoint: o.Pool.Endpoint, version: apiVersion, httpClient: httpClient, secrets: o.Secrets,
		tokens: &tokens{credential: o.Credential, scope: poolScope, secrets: o.Secrets},
	}}, nil
}

// Resolve returns no image ID, because Azure may update a pool's contents at any time.
func (b *backend) Resolve(ctx context.Context) (backends.Image, error) {
	if _, err := b.Packages(ctx); err != nil {
		return backends.Image{}, err
	}
	return backends.Image{Languages: []string{"python"}, Workspace: workspaceDir, MaxCode: maxCode}, nil
}

func (b *backend) Packages(ctx context.Context) ([]string, error) {
	var metadata struct {
		PreInstalledPackages []struct{ Name, Version string }
	}
	if err := b.pool.call(ctx, http.MethodGet, "/metadata", "", &metadata); err != nil {
		return nil, fmt.Errorf("read the pool's metadata: %w", err)
	}
	var packages []string
	for _, p := range metadata.PreInstalledPackages {
		packages = append(packages, p.Name+"=="+p.Version)
	}
	slices.Sort(packages)
	return packages, nil
}

// identifier returns the Azure session identifier for a sandbox ID. It is derived rather than stored, so that a
// session can be found and removed from the ID alone.
func (b *backend) identifier(id string) string {
	mac := hmac.New(sha256.New, b.hostSecret)
	mac.Write([]byte(id))
	identifier := hex.EncodeToString(mac.Sum(nil))
	// Added as a short-lived secret, or the set would grow with every block. Each use adds it again.
	b.pool.secrets.AddTemporary(identifier)
	return identifier
}

func (b *backend) Create(ctx context.Context, spec backends.Spec) (backends.Sandbox, error) {
	_ = b.Remove(ctx, spec.ID) // there is seldom one to remove, and "create" refuses a session that was used
	s := &session{backend: b, id: spec.ID}
	if _, err := s.callWrapper(ctx, wrapperRequest{Op: "create", Sources: wrapperSources()}); err != nil {
		return nil, fmt.Errorf("make a session: %w", err)
	}
	return s, nil
}

func (b *backend) Attach(ctx context.Context, spec backends.Spec) (backends.Sandbox, error) {
	s := &session{backend: b, id: spec.ID}
	if err := s.Renew(ctx); err != nil {
		return nil, err
	}
	return s, nil
}

func (b *backend) Remove(ctx context.Context, id string) error {
	if err := b.pool.call(ctx, http.MethodDelete, "/session", b.identifier(id), nil); err != nil && !isNoSession(err) {
		return fmt.Errorf("delete the session: %w", err)
	}
	return nil
}

// List returns nothing, since a sandbox ID cannot be recovered from a session identifier. An orphaned session expires
// by itself.
func (b *backend) List(context.Context) ([]string, error) { return nil, nil }
