package config

import (
	"cmp"
	"crypto/x509"
	"slices"
	"strings"
	"time"
)

// OIDC is the identity provider through which people sign in.
type OIDC struct {
	Issuer           string   `toml:"issuer"`
	ClientID         string   `toml:"client_id"`
	ClientSecretFile string   `toml:"client_secret_file"`
	CAFile           string   `toml:"ca_file"`
	Scopes           []string `toml:"scopes"`
	GroupsClaim      string   `toml:"groups_claim"`
	NameClaim        string   `toml:"name_claim"`
	SignInLife       Duration `toml:"sign_in_life"`
	// Roles has, for each role, the groups that give it.
	Roles map[string][]string `toml:"roles"`

	// ClientSecret and Authorities are what the files hold.
	ClientSecret string         `toml:"-"`
	Authorities  *x509.CertPool `toml:"-"`
}

func (o *OIDC) validate(check *checker) {
	check.that(isPrivateURL(o.Issuer), "oidc.issuer", needsPrivateURL)
	check.that(o.ClientID != "", "oidc.client_id", "is needed: it is what the provider calls this server")
	if o.ClientSecretFile = check.path(o.ClientSecretFile); o.ClientSecretFile != "" {
		o.ClientSecret = strings.TrimSpace(check.file("oidc.client_secret_file", o.ClientSecretFile, 4<<10))
	}
	if o.CAFile = check.path(o.CAFile); o.CAFile != "" {
		o.Authorities = x509.NewCertPool()
		check.that(o.Authorities.AppendCertsFromPEM([]byte(check.file("oidc.ca_file", o.CAFile, 4<<20))), "oidc.ca_file", "holds no certificate in PEM")
	}
	if o.Scopes == nil {
		o.Scopes = []string{"profile", "email"}
	}
	if !slices.Contains(o.Scopes, "openid") {
		o.Scopes = append([]string{"openid"}, o.Scopes...)
	}
	o.GroupsClaim, o.NameClaim = cmp.Or(o.GroupsClaim, "groups"), cmp.Or(o.NameClaim, "preferred_username")
	check.duration("oidc.sign_in_life", &o.SignInLife, 12*time.Hour, time.Second, 7*24*time.Hour)
	check.that(len(o.Roles) > 0, "oidc.roles", `must say which groups may do what, as in roles.overseer = ["reviewers"]`)
	for role := range o.Roles {
		check.that(slices.Contains([]string{"overseer", "operator", "auditor"}, role), "oidc.roles", "has %.40q: use overseer, operator or auditor, each with a list of groups", role)
	}
}
