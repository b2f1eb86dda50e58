package auth

import (
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Earlier releases gave out cookies with no key. Another port may hold a copy of one, so they cannot be honoured.
func TestAnUpgradeKeepsLinksAndEndsCookiesWithoutAKey(t *testing.T) {
	tokens := newStore(t)
	token, err := tokens.Default(Overseer)
	require.NoError(t, err)
	signer, err := LoadSigner(t.TempDir())
	require.NoError(t, err)
	logins := &Logins{Tokens: tokens, Signer: signer, OwnHost: func(string) bool { return true }}
	soon := time.Now().Add(time.Minute)
	stored := fmt.Sprintf(`{"format":1,"links":{%q:{"fingerprint":%q,"expires":%[3]q}},"signed_out":{"abc":%[3]q}}`, hash("code"), Fingerprint(token), soon.Format(time.RFC3339Nano))
	require.NoError(t, os.WriteFile(logins.path(), []byte(stored), 0o600))
	require.NoError(t, logins.Load())

	request := func(key string, cookies ...*http.Cookie) *http.Request {
		r := httptest.NewRequest(http.MethodGet, "/console/", nil)
		r.Header.Set(KeyHeader, key)
		for _, cookie := range cookies {
			r.AddCookie(cookie)
		}
		return r
	}
	status := func(r *http.Request) int {
		answer := httptest.NewRecorder()
		refuse := func(w http.ResponseWriter, _ *http.Request, code int, _ string) { w.WriteHeader(code) }
		logins.Guard(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}), refuse).ServeHTTP(answer, r)
		return answer.Code
	}
	key := rand.Text()
	sealed := signer.Seal("login:", fmt.Appendf(nil, "%s %d %s", Fingerprint(token), soon.Unix(), rand.Text()))
	old := &http.Cookie{Name: logins.cookieName(), Value: base64.RawURLEncoding.EncodeToString(sealed)}
	assert.Equal(t, http.StatusUnauthorized, status(request("", old)))
	assert.Equal(t, http.StatusUnauthorized, status(request(key, old)))

	answer := httptest.NewRecorder()
	_, err = logins.SignIn(answer, request(key, old), "code")
	require.NoError(t, err)
	cookie, err := http.ParseSetCookie(answer.Header().Get("Set-Cookie"))
	require.NoError(t, err)
	assert.Equal(t, http.StatusOK, status(request(key, cookie)))
	assert.Equal(t, http.StatusUnauthorized, status(request("", cookie)))
}
