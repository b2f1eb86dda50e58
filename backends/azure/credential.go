package azure

import (
	"context"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"

	"github.com/countersign/countersign/internal/sandbox"
	"github.com/countersign/countersign/internal/secret"
)

// newCredential makes the one kind of credential that the profile names. It never tries another.
func newCredential(a sandbox.Pool, secrets *secret.Set, httpClient *http.Client) (azcore.TokenCredential, error) {
	options := azcore.ClientOptions{Transport: httpClient, Telemetry: policy.TelemetryOptions{Disabled: true}}
	switch a.Credential {
	case sandbox.AzureCLI:
		return azidentity.NewAzureCLICredential(&azidentity.AzureCLICredentialOptions{TenantID: a.TenantID})
	case sandbox.AzureManagedIdentity:
		o := &azidentity.ManagedIdentityCredentialOptions{ClientOptions: options}
		if a.ClientID != "" {
			o.ID = azidentity.ClientID(a.ClientID)
		}
		return azidentity.NewManagedIdentityCredential(o)
	case sandbox.AzureWorkloadIdentity:
		return azidentity.NewWorkloadIdentityCredential(&azidentity.WorkloadIdentityCredentialOptions{ClientOptions: options, TenantID: a.TenantID, ClientID: a.ClientID})
	case sandbox.AzureClientSecret:
		return azidentity.NewClientSecretCredential(a.TenantID, a.ClientID, a.Secret, &azidentity.ClientSecretCredentialOptions{ClientOptions: options})
	case sandbox.AzureClientCertificate:
		data, err := os.ReadFile(a.CertificateFile)
		if err != nil {
			return nil, err
		}
		certificates, key, err := azidentity.ParseCertificates(data, []byte(a.Secret))
		if err != nil {
			return nil, fmt.Errorf("read %s: %w", a.CertificateFile, err)
		}
		if der, err := x509.MarshalPKCS8PrivateKey(key); err == nil {
			secrets.Add(base64.StdEncoding.EncodeToString(der))
		}
		hidePEMKeys(data, secrets)
		return azidentity.NewClientCertificateCredential(a.TenantID, a.ClientID, certificates, key, &azidentity.ClientCertificateCredentialOptions{ClientOptions: options})
	}
	return nil, fmt.Errorf("there is no credential kind %q", a.Credential)
}

// hidePEMKeys adds each private key to secrets line by line, so that it is masked whatever its line endings or indentation.
func hidePEMKeys(data []byte, secrets *secret.Set) {
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		if !strings.HasSuffix(block.Type, "PRIVATE KEY") {
			continue
		}
		for line := range strings.Lines(string(pem.EncodeToMemory(block))) {
			if !strings.HasPrefix(line, "-----") {
				secrets.Add(strings.TrimSpace(line))
			}
		}
	}
}

// tokens caches the access token for one scope, which the Azure CLI's credential does not do itself.
type tokens struct {
	credential azcore.TokenCredential
	scope      string
	secrets    *secret.Set

	mu     sync.Mutex
	cached azcore.AccessToken
}

func (t *tokens) get(ctx context.Context) (string, error) {
	t.mu.Lock()
	cached := t.cached
	t.mu.Unlock()
	if cached.RefreshOn.IsZero() {
		cached.RefreshOn = cached.ExpiresOn.Add(-5 * time.Minute)
	}
	if time.Now().Before(cached.RefreshOn) {
		t.secrets.AddTemporary(cached.Token) // newer secrets may have evicted it from the set
		return cached.Token, nil
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	fresh, err := t.credential.GetToken(ctx, policy.TokenRequestOptions{Scopes: []string{t.scope}})
	if err != nil {
		if time.Until(cached.ExpiresOn) > 30*time.Second {
			return cached.Token, nil
		}
		return "", fmt.Errorf("sign in to Azure: %s", t.secrets.String(err.Error()))
	}
	t.secrets.AddTemporary(fresh.Token)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.cached = fresh
	return fresh.Token, nil
}

// forget drops a token that the service refused.
func (t *tokens) forget(token string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.cached.Token == token {
		t.cached = azcore.AccessToken{}
	}
}
