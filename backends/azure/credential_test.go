package azure

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/backends"
	"github.com/countersign/countersign/internal/sandbox"
	"github.com/countersign/countersign/internal/secret"
	"github.com/countersign/countersign/internal/testing/azuretest"
)

type offline struct{ t *testing.T }

func (o offline) RoundTrip(r *http.Request) (*http.Response, error) {
	o.t.Errorf("a request was made to %s", r.URL.Host)
	return nil, errors.New("offline")
}

func TestCredentialKinds(t *testing.T) {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	require.NoError(t, err)
	der, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{}, &x509.Certificate{}, key.Public(), key)
	require.NoError(t, err)
	keyPEM := pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)})
	file := filepath.Join(t.TempDir(), "client.pem")
	require.NoError(t, os.WriteFile(file, append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), keyPEM...), 0o600))
	t.Setenv("AZURE_FEDERATED_TOKEN_FILE", file)

	secrets := &secret.Set{}
	for kind, want := range map[string]any{
		sandbox.AzureCLI: &azidentity.AzureCLICredential{}, sandbox.AzureManagedIdentity: &azidentity.ManagedIdentityCredential{},
		sandbox.AzureWorkloadIdentity: &azidentity.WorkloadIdentityCredential{}, sandbox.AzureClientSecret: &azidentity.ClientSecretCredential{},
		sandbox.AzureClientCertificate: &azidentity.ClientCertificateCredential{}, "default": nil,
	} {
		a := sandbox.Pool{Endpoint: "https://pool.invalid", Credential: kind, TenantID: "tenant", ClientID: "client", CertificateFile: file}
		if kind == sandbox.AzureClientSecret {
			a.Secret = "the client secret"
		}
		b, err := New(Options{Pool: a, HostSecret: []byte("k"), Secrets: secrets, Transport: offline{t}})
		if want == nil {
			assert.Error(t, err)
			continue
		}
		require.NoError(t, err, kind)
		assert.IsType(t, want, b.(*backend).pool.tokens.credential)
	}
	assert.True(t, secrets.In("the client secret"))
	assert.True(t, secrets.In(strings.Split(string(keyPEM), "\n")[3]))
}

func TestAzureCLI(t *testing.T) {
	pool, secrets := azuretest.Start(t), &secret.Set{}
	for _, variable := range pool.Env() {
		if path, ok := strings.CutPrefix(variable, "PATH="); ok {
			t.Setenv("PATH", path)
		}
	}
	declared := sandbox.Pool{Endpoint: pool.Endpoint, Credential: sandbox.AzureCLI}
	b, err := New(Options{Pool: declared, HostSecret: []byte("k"), Secrets: secrets, Transport: pool.Transport})
	require.NoError(t, err)
	s, err := b.Create(t.Context(), backends.Spec{ID: "a"})
	require.NoError(t, err)
	assert.True(t, secrets.In(pool.Token))
	assert.True(t, secrets.In(pool.Identifiers()[0]))

	pool.ExpireToken()
	require.NoError(t, s.Renew(t.Context()), "a refused token is replaced")

	pool.ExpireToken()
	t.Setenv("PATH", t.TempDir())
	require.Error(t, s.Renew(t.Context()))
	assert.ErrorIs(t, s.Start(t.Context(), backends.Run{Block: "b", Language: "python"}), backends.ErrNotStarted)
}
