package azure_test

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/backends"
	"github.com/countersign/countersign/backends/azure"
	"github.com/countersign/countersign/backends/backendtest"
	"github.com/countersign/countersign/internal/sandbox"
	"github.com/countersign/countersign/internal/secret"
	"github.com/countersign/countersign/internal/testing/azuretest"
	"github.com/countersign/countersign/internal/testing/testenv"
)

func options(pool *azuretest.Server) azure.Options {
	return azure.Options{
		Settings:   sandbox.Settings{Env: map[string]string{"GREETING": "h\"é\\ 😀"}},
		Pool:       sandbox.Pool{Endpoint: pool.Endpoint, Egress: sandbox.AzureEgressDisabled, Credential: sandbox.AzureCLI},
		HostSecret: []byte("host secret"), Secrets: &secret.Set{}, Credential: pool.Credential, Transport: pool.Transport,
	}
}

func open(t *testing.T, o azure.Options) backends.Backend {
	backend, err := azure.New(o)
	require.NoError(t, err)
	return backend
}

func newBox(t *testing.T, notebook bool) (*azuretest.Server, *backendtest.Box) {
	pool := azuretest.Start(t)
	o := options(pool)
	o.Settings.Notebook = notebook
	return pool, backendtest.NewBox(t, open(t, o), "")
}

func TestConformance(t *testing.T) {
	t.Parallel()
	backend := open(t, options(azuretest.Start(t)))
	backendtest.Run(t, backend)
	backendtest.RunOptional(t, backend)
}

func TestLive(t *testing.T) {
	endpoint := os.Getenv("COUNTERSIGN_AZURE_ENDPOINT")
	if endpoint == "" {
		testenv.Skip(t, "set COUNTERSIGN_AZURE_ENDPOINT, and sign in with az, to test against a real pool")
	}
	declared := sandbox.Pool{Endpoint: strings.TrimRight(endpoint, "/"), Credential: sandbox.AzureCLI}
	backendtest.Run(t, open(t, azure.Options{Pool: declared, HostSecret: []byte(rand.Text())}))
}

func TestVariants(t *testing.T) {
	for name, variant := range map[string]azuretest.Variant{
		"202 and $id":       {Accepted: true, DollarID: true, Result: json.RawMessage(`null`), FileType: "File", Directory: new(""), NextLink: azuretest.LinkNull},
		"no id or result":   {NoID: true, NoResult: true, FileType: "file", Directory: new("."), NextLink: azuretest.LinkPresent, MissingIs404: true},
		"polled":            {Running: true, Result: json.RawMessage(`2`), Errors: azuretest.ErrorBare},
		"foreign links":     {Running: true, NoID: true, NextLink: azuretest.LinkForeign, Result: json.RawMessage(`"text"`), Errors: azuretest.ErrorProblem},
		"output cut":        {MaxOutput: 4096, Result: json.RawMessage(`{"type": "image", "format": "png", "base64_data": ""}`), Errors: azuretest.ErrorEmpty},
		"lookups allocate ": {LookupAllocates: true},
	} {
		t.Run(name, func(t *testing.T) {
			pool := azuretest.Start(t)
			pool.Vary(variant)
			b := backendtest.NewBox(t, open(t, options(pool)), "")
			noise := make([]byte, 15_000)
			rand.Read(noise)
			text := fmt.Sprintf("%x", noise)
			b.Write("in", text)
			assert.Equal(t, text, b.Must("python", "print(open('in').read(), end='')"))
			got, err := b.Read("in")
			require.NoError(t, err)
			assert.Equal(t, text, got)
			assert.Equal(t, []string{"in"}, b.Names())

			pool.ReplaceSessions()
			assert.ErrorIs(t, b.Renew(t.Context()), backends.ErrLost)
			assert.Zero(t, pool.Counts().Strays)
		})
	}
}

func TestLimitsAndEnvironment(t *testing.T) {
	pool, b := newBox(t, false)
	assert.Equal(t, "h\"é\\ 😀\n", b.Must("python", "import os; print(os.environ['GREETING'])"))
	packages, err := b.Backend.Packages(t.Context())
	require.NoError(t, err)
	assert.Equal(t, []string{"pip==24.0"}, packages)

	b.Must("python", strings.Repeat("#", b.Image.MaxCode))
	assert.ErrorIs(t, b.Start(t.Context(), backends.Run{Block: "a", Language: "python", Code: strings.Repeat("#", b.Image.MaxCode+1)}), backends.ErrNotStarted)
	assert.ErrorIs(t, b.Start(t.Context(), backends.Run{Block: "b", Language: "sh"}), backends.ErrNotStarted)

	assert.ErrorIs(t, b.Put(t.Context(), "big", 128_000_001, nil), backends.ErrNoSpace)
	assert.ErrorIs(t, b.Put(t.Context(), "../out", 1, strings.NewReader("x")), backends.ErrRefused)
	assert.Error(t, b.Put(t.Context(), "short", 2, strings.NewReader("x")))
	pool.Vary(azuretest.Variant{MaxUpload: 1})
	assert.ErrorIs(t, b.Put(t.Context(), "big", 2, strings.NewReader("xx")), backends.ErrNoSpace)
	assert.Empty(t, b.Names())

	b.Must("python", "import os; os.mkdir('folder'); open('sparse', 'w').truncate(128_000_001)")
	r := b.Await(b.Begin(backends.Run{Language: "python", Filename: "folder", Code: "print(1)"}))
	assert.Equal(t, []any{126, "", "The block could not be set up: refused\n"}, []any{r.ExitCode, r.Stdout, r.Stderr})
	_, err = b.Read("sparse")
	assert.ErrorIs(t, err, backends.ErrRefused)
	assert.Equal(t, 1, pool.Counts().Tokens, "a token is kept until it is due")
}

func TestAnotherProcessFindsTheSession(t *testing.T) {
	pool, b := newBox(t, false)
	block := b.Begin(backends.Run{Language: "python", Code: "print('kept')"})
	var err error
	b.Sandbox, err = open(t, options(pool)).Attach(t.Context(), b.Spec)
	require.NoError(t, err)
	assert.Equal(t, "kept\n", b.Await(block).Stdout)

	stranger := options(pool)
	stranger.HostSecret = []byte("another host")
	_, err = open(t, stranger).Attach(t.Context(), b.Spec)
	assert.ErrorIs(t, err, backends.ErrLost)
	assert.Equal(t, 1, pool.Counts().Allocated)

	b.Write("old", "x")
	b.Sandbox, err = b.Backend.Create(t.Context(), b.Spec)
	require.NoError(t, err)
	assert.Empty(t, b.Names())
}

func TestVerifyEgress(t *testing.T) {
	pool := azuretest.Start(t)
	verifier := open(t, options(pool)).(interface {
		VerifyEgress(context.Context) (string, error)
	})
	detail, err := verifier.VerifyEgress(t.Context())
	require.NoError(t, err)
	assert.Contains(t, detail, "disabled")
	for want, variant := range map[string]azuretest.Variant{"EgressEnabled": {EgressEnabled: true}, "not azure.endpoint": {OtherEndpoint: true}} {
		pool.Vary(variant)
		_, err = verifier.VerifyEgress(t.Context())
		assert.ErrorContains(t, err, want)
	}
}
