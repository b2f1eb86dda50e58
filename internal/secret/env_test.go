package secret

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestCredentialsInAnEnvironmentAreMasked(t *testing.T) {
	for _, c := range [][3]string{ // a name, its value, and the text that must not show
		{"API_KEY", "sk-abcdef123456", "sk-abcdef123456"},
		{"openai_apikey", "sk-abcdef123456", "sk-abcdef123456"},
		{"AWS_SECRET_ACCESS_KEY", "/wJalr/K7MDENG+bPx", "/wJalr/K7MDENG+bPx"},
		{"PGPASSWORD", "hunter2", "hunter2"},
		{"GH_TOKEN_2", "ghp_123456789", "ghp_123456789"},
		{"AUTHORIZATION", "Bearer abc.def.ghi", "abc.def.ghi"},
		{"PRIVATE_KEY", "-----BEGIN KEY-----\nMIIEvQIBADAN\nBgkqhkiG9w0B\n-----END KEY-----\n", "BgkqhkiG9w0B"},
		{"DATABASE_URL", "postgres://app:p%40ssword@db.test/sales", "p%40ssword"},
		{"DATABASE_URL", "postgres://app:p%40ssword@db.test/sales", "p@ssword"},
		{"REDIS", "redis://:s3cr3t-pw@cache.test:6379", "s3cr3t-pw"},
		{"DSN", "postgres://postgres:postgres@db.test/x", "//postgres:postgres@"},
		{"REPO", "https://ghp_0123456789abcdefghij@git.test/r", "ghp_0123456789abcdefghij"},
		{"FEED", "https://api.test/v1?format=csv&api_key=abc123def", "abc123def"},
		{"CONN", "Server=db.test;User Id=sa;Password=Tr0ub4dor;", "Tr0ub4dor"},
	} {
		var s Set
		s.AddEnv(map[string]string{c[0]: c[1]})
		assert.Equal(t, "a "+strings.Repeat("*", len(c[2]))+" z", s.String("a "+c[2]+" z"), c[0])
	}
}

func TestOrdinarySettingsAreNotMasked(t *testing.T) {
	env := map[string]string{
		"TOKENIZERS_PARALLELISM": "sometimes", "MAX_TOKENS": "100000", "SORT_KEY": "created_at", "KEYBOARD": "dvorak", "MONKEY": "capuchin",
		"API_KEY_FILE": "secrets.txt", "GOOGLE_APPLICATION_CREDENTIALS": "/mnt/key.json", "AUTH_MODE": "kerberos", "USE_AUTH": "disabled",
		"TOKEN_URL": "https://login.test/token", "PWD": "Workspace", "API_URL": "https://reader@api.test:8443/v1",
	}
	var s Set
	s.AddEnv(env)
	s.AddEnv(map[string]string{"DSN": "postgresql://app:postgres@db.test/x"})
	for name, value := range env {
		assert.False(t, s.In(value), name)
	}
	assert.False(t, s.In("import postgres"))
}
