package egress

import (
	"crypto/x509"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAServicesFaultsAreNamed(t *testing.T) {
	for want, s := range map[string]Service{
		"url must start with":        {URL: "crm.test"},
		"url holds a password":       {URL: "postgres://reader:hunter2@db.test/sales"},
		"url must name a role":       {URL: "postgres://db.test/sales"},
		"only the parameter sslmode": {URL: "postgres://reader@db.test/sales?password=hunter2"},
		"no user and no query":       {URL: "https://crm.test?key=hunter2"},
		"writable is for a database": {URL: "https://crm.test", Writable: true},
		"header needs a secret_file": {URL: "https://crm.test", SecretFile: "key", Header: "Authorization: hunter2"},
		"allow must list":            {URL: "https://crm.test", Allow: []string{}},
		"a whole path under the url": {URL: "https://crm.test/v2", Allow: []string{"GET /v1/*"}},
		"do not apply":               {URL: "postgres://reader@db.test/sales", Allow: []string{"GET /"}},
	} {
		s.Name = "s"
		err := s.Validate()
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func TestOnlyAPathThatIsAllowedHoweverItIsReadGoesThrough(t *testing.T) {
	s := Service{Name: "crm", URL: "https://crm.test/v2"}
	require.NoError(t, s.Validate())
	for path, sent := range map[string]string{
		"/v2": "/v2", "/v2/": "/v2/", "/v2//a/./b/../c": "/v2/a/c", "/v2/a%20b": "/v2/a%20b", "/v2/group%2Fproject": "/v2/group%2Fproject",
		"/v2/100%25": "/v2/100%25", "/v2/.well-known/a..b": "/v2/.well-known/a..b", "/v2/caf%C3%A9": "/v2/caf%C3%A9",
		"/": "", "/v20": "", "/V2/a": "", "/v2/..": "", "/v2/%2e%2e/a": "", "/v2/.%2E/a": "", "/v2/a%2f..%2f..%2fb": "", "/v2/%252e%252e/a": "", "/v2/%25252525252e./a": "",
		"/v2/..;/a": "", "/v2/..%20/a": "", "/v2/..%5ca": "", "/v2/%c0%ae%c0%ae/a": "", "/v2/%EF%BC%8E%EF%BC%8E/a": "", "/v2/%25u002e%25u002e/a": "", "/v2/a%00": "", "/v2/a%3fb": "",
	} {
		r := httptest.NewRequest(http.MethodGet, "https://crm.test"+path, nil)
		if err := s.check(r); sent == "" {
			assert.Error(t, err, path)
		} else if assert.NoError(t, err, path) {
			assert.Equal(t, sent, r.URL.EscapedPath())
		}
	}
	for _, method := range strings.Fields("POST PUT PATCH DELETE TRACE get") {
		assert.ErrorContains(t, s.check(httptest.NewRequest(method, "https://crm.test/v2/a", nil)), "allows only GET /v2/*, HEAD /v2/*")
	}
}

func TestTheAuthorityVouchesOnlyForItsServices(t *testing.T) {
	s := &Service{Name: "crm", URL: "https://crm.test"}
	require.NoError(t, s.Validate())
	policy := Policy{Services: []*Service{s}, Seed: []byte("a seed")}
	pem, err := policy.Authority()
	require.NoError(t, err)
	roots := x509.NewCertPool()
	require.True(t, roots.AppendCertsFromPEM([]byte(pem)))
	for host, isGood := range map[string]bool{"crm.test": true, "bank.test": false, "192.0.2.1": false} {
		config, err := policy.standIn(host)
		require.NoError(t, err)
		leaf, err := x509.ParseCertificate(config.Certificates[0].Certificate[0])
		require.NoError(t, err)
		_, err = leaf.Verify(x509.VerifyOptions{Roots: roots, DNSName: host})
		assert.Equal(t, isGood, err == nil, "%s: %v", host, err)
	}
}
