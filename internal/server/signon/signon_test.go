package signon

import (
	"crypto/rand"
	"crypto/rsa"
	"encoding/json"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/oauth2"

	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/config"
)

type object = map[string]any

func TestOnlyTheAnswerToThisAttemptIsTaken(t *testing.T) {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	require.NoError(t, err)
	otherKey, err := rsa.GenerateKey(rand.Reader, 2048)
	require.NoError(t, err)
	var idToken, challenge string
	provider := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		own := "http://" + r.Host
		if r.URL.Path == "/token" {
			assert.Equal(t, challenge, oauth2.S256ChallengeFromVerifier(r.PostFormValue("code_verifier")))
		}
		w.Header().Set("Content-Type", "application/json")
		assert.NoError(t, json.NewEncoder(w).Encode(object{
			"/.well-known/openid-configuration": object{"issuer": own, "authorization_endpoint": own + "/auth", "token_endpoint": own + "/token", "jwks_uri": own + "/keys", "userinfo_endpoint": own + "/me"},
			"/keys":                             jose.JSONWebKeySet{Keys: []jose.JSONWebKey{{Key: key.Public()}}},
			"/token":                            object{"access_token": "a", "id_token": idToken},
			"/me":                               object{"sub": "someone else", "groups": []string{"sre"}},
		}[r.URL.Path]))
	}))
	defer provider.Close()
	settings := &config.OIDC{Issuer: provider.URL, ClientID: "countersign", GroupsClaim: "groups", NameClaim: "preferred_username"}

	for refusal, wrong := range map[string]object{
		"": {}, "different provider": {"iss": "https://other.test"}, "expected audience": {"aud": "another"}, "nonce": {"nonce": "old"}, "expired": {"exp": 1},
		"state": {"state": "another"}, "signature": {"key": otherKey}, "described someone else": {"groups": nil},
	} {
		address, attempt, err := Begin(t.Context(), settings, "https://server.test")
		require.NoError(t, err)
		asked, err := url.Parse(address)
		require.NoError(t, err)
		challenge = asked.Query().Get("code_challenge")
		claims := object{
			"iss": provider.URL, "aud": "countersign", "sub": "7", "exp": time.Now().Add(time.Hour).Unix(), "preferred_username": "ann", "groups": "sre",
			"nonce": asked.Query().Get("nonce"), "state": asked.Query().Get("state"), "key": key,
		}
		maps.Copy(claims, wrong)
		signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.RS256, Key: claims["key"]}, nil)
		require.NoError(t, err)
		delete(claims, "key")
		idToken, err = jwt.Signed(signer).Claims(claims).Serialize()
		require.NoError(t, err)
		who, err := Finish(t.Context(), settings, attempt, url.Values{"state": {claims["state"].(string)}, "code": {"c"}})
		if refusal != "" {
			require.ErrorContains(t, err, refusal)
		} else if assert.NoError(t, err) {
			assert.Equal(t, auth.Identity{Issuer: provider.URL, Subject: "7", Name: "ann", Groups: []string{"sre"}}, who)
		}
	}
	_, err = Finish(t.Context(), settings, Attempt{}, url.Values{"code": {"c"}})
	require.ErrorContains(t, err, "state", "a browser that began no attempt")
}
