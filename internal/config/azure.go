package config

import (
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/countersign/countersign/internal/sandbox"
)

// AzureMaxTimeout is the longest time limit of a block on Azure. The service ends an execution after 220 seconds, and
// the wrapper needs the rest.
const AzureMaxTimeout = 200 * time.Second

func validatePool(a *sandbox.Pool, check *checker) {
	a.Endpoint = strings.TrimRight(strings.TrimSpace(a.Endpoint), "/")
	u, err := url.Parse(a.Endpoint)
	check.that(err == nil && u.Scheme == "https" && u.Host != "" && u.User == nil && u.RawQuery == "" && u.Fragment == "",
		"azure.endpoint", "must be the pool's https:// management endpoint")
	a.Egress = strings.ToLower(a.Egress)
	a.Credential = strings.ToLower(a.Credential)
	check.that(a.Egress == sandbox.AzureEgressDisabled || a.Egress == sandbox.AzureEgressEnabled, "azure.egress", `must declare the pool's setting: "disabled" or "enabled"`)
	kinds := []string{sandbox.AzureCLI, sandbox.AzureManagedIdentity, sandbox.AzureWorkloadIdentity, sandbox.AzureClientSecret, sandbox.AzureClientCertificate}
	check.that(slices.Contains(kinds, a.Credential), "azure.credential", "must be one of %s", strings.Join(kinds, ", "))

	bySecret := a.Credential == sandbox.AzureClientSecret
	byCertificate := a.Credential == sandbox.AzureClientCertificate
	check.that(a.TenantID != "" || !bySecret && !byCertificate, "azure.tenant_id", "is needed for %s", a.Credential)
	check.that(a.ClientID != "" || !bySecret && !byCertificate, "azure.client_id", "is needed for %s", a.Credential)
	check.that(a.SecretFile != "" || !bySecret, "azure.secret_file", "is needed for %s", a.Credential)
	check.that(a.SecretFile == "" || bySecret || byCertificate, "azure.secret_file", "does not apply to %s", a.Credential)
	check.that((a.CertificateFile != "") == byCertificate, "azure.certificate_file", "is needed for %s, and only for that", sandbox.AzureClientCertificate)
	a.CertificateFile = check.path(a.CertificateFile)
	a.SecretFile = check.path(a.SecretFile)
	a.Secret = strings.TrimSpace(check.file("azure.secret_file", a.SecretFile, 4<<10))
}
