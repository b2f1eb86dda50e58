package config

import (
	"net/url"
	"slices"
	"strings"
	"time"
)

// AzureMaxTimeout is the longest time limit of a block on Azure. The service ends an execution after 220 seconds, and
// the wrapper needs the rest.
const AzureMaxTimeout = 200 * time.Second

// The values of azure.egress, by which the operator declares the pool's egress setting.
const (
	AzureEgressDisabled = "disabled"
	AzureEgressEnabled  = "enabled"
)

// The kinds of Azure credential.
const (
	AzureCLI               = "azure-cli"
	AzureManagedIdentity   = "managed-identity"
	AzureWorkloadIdentity  = "workload-identity"
	AzureClientSecret      = "client-secret"
	AzureClientCertificate = "client-certificate"
)

// Azure names a dynamic sessions pool and the one way to sign in to it.
type Azure struct {
	Endpoint string `toml:"endpoint" json:"endpoint"`
	// Egress is the pool's setting, as the operator declares it.
	Egress string `toml:"egress" json:"egress"`

	Credential      string `toml:"credential" json:"-"`
	TenantID        string `toml:"tenant_id" json:"-"`
	ClientID        string `toml:"client_id" json:"-"`
	SecretFile      string `toml:"secret_file" json:"-"`
	CertificateFile string `toml:"certificate_file" json:"-"`
	// Secret is SecretFile's contents: the client secret, or the certificate's password.
	Secret string `toml:"-" json:"-"`
}

func (a *Azure) validate(check *checker) {
	a.Endpoint = strings.TrimRight(strings.TrimSpace(a.Endpoint), "/")
	u, err := url.Parse(a.Endpoint)
	check.that(err == nil && u.Scheme == "https" && u.Host != "" && u.User == nil && u.RawQuery == "" && u.Fragment == "",
		"azure.endpoint", "must be the pool's https:// management endpoint")
	a.Egress = strings.ToLower(a.Egress)
	a.Credential = strings.ToLower(a.Credential)
	check.that(a.Egress == AzureEgressDisabled || a.Egress == AzureEgressEnabled, "azure.egress", `must declare the pool's setting: "disabled" or "enabled"`)
	kinds := []string{AzureCLI, AzureManagedIdentity, AzureWorkloadIdentity, AzureClientSecret, AzureClientCertificate}
	check.that(slices.Contains(kinds, a.Credential), "azure.credential", "must be one of %s", strings.Join(kinds, ", "))

	bySecret := a.Credential == AzureClientSecret
	byCertificate := a.Credential == AzureClientCertificate
	check.that(a.TenantID != "" || !bySecret && !byCertificate, "azure.tenant_id", "is needed for %s", a.Credential)
	check.that(a.ClientID != "" || !bySecret && !byCertificate, "azure.client_id", "is needed for %s", a.Credential)
	check.that(a.SecretFile != "" || !bySecret, "azure.secret_file", "is needed for %s", a.Credential)
	check.that(a.SecretFile == "" || bySecret || byCertificate, "azure.secret_file", "does not apply to %s", a.Credential)
	check.that((a.CertificateFile != "") == byCertificate, "azure.certificate_file", "is needed for %s, and only for that", AzureClientCertificate)
	a.CertificateFile = check.path(a.CertificateFile)
	a.SecretFile = check.path(a.SecretFile)
	a.Secret = strings.TrimSpace(check.file("azure.secret_file", a.SecretFile, 4<<10))
}
