package auth

import (
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/url"
	"sync"
	"time"

	"github.com/countersign/countersign/internal/auth/signature"
)

const (
	linkLifetime   = 5 * time.Minute
	cookieLifetime = 7 * 24 * time.Hour
	loginPath      = "/console/login"
	// maxBody is far more than any form or signal needs.
	maxBody = 1 << 20
)

// Logins turns one-time links into cookies, and cookies into callers.
//
// A cookie holds a token's fingerprint, authenticated by the server's key. So the cookie cannot be used as a token, it
// survives a restart, and it stops working when its token does.
type Logins struct {
	Tokens *Tokens
	Signer *signature.Signer
	// OwnHost reports whether a Host header's name is this server's.
	OwnHost func(name string) bool

	mu    sync.Mutex
	links map[string]link
}

type link struct {
	fingerprint string
	expires     time.Time
}

// Link returns the path of a link that works once.
func (l *Logins) Link(fingerprint string) string {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.links == nil {
		l.links = map[string]link{}
	}
	maps.DeleteFunc(l.links, func(_ string, old link) bool { return time.Now().After(old.expires) })
	code := rand.Text()
	l.links[code] = link{fingerprint, time.Now().Add(linkLifetime)}
	return loginPath + "?code=" + code
}

// cookieName differs between servers, since cookies ignore the port.
func (l *Logins) cookieName() string { return "countersign_" + signature.KeyID(l.Signer.Public()) }

func (l *Logins) login(w http.ResponseWriter, r *http.Request) {
	l.mu.Lock()
	used, ok := l.links[r.URL.Query().Get("code")]
	delete(l.links, r.URL.Query().Get("code"))
	l.mu.Unlock()
	if !ok || time.Now().After(used.expires) {
		http.Error(w, "This link was used already, or has expired. Run `countersign open` for a new one.", http.StatusUnauthorized)
		return
	}
	sealed := l.Signer.Seal("login:", fmt.Appendf(nil, "%s %d", used.fingerprint, time.Now().Add(cookieLifetime).Unix()))
	http.SetCookie(w, &http.Cookie{
		Name: l.cookieName(), Value: base64.RawURLEncoding.EncodeToString(sealed), Path: "/", MaxAge: int(cookieLifetime.Seconds()),
		HttpOnly: true, Secure: r.TLS != nil, SameSite: http.SameSiteLaxMode,
	})
	http.Redirect(w, r, "/console/", http.StatusSeeOther)
}

func (l *Logins) caller(r *http.Request) (Caller, bool) {
	cookie, err := r.Cookie(l.cookieName())
	if err != nil {
		return Caller{}, false
	}
	sealed, _ := base64.RawURLEncoding.DecodeString(cookie.Value)
	data, ok := l.Signer.Unseal("login:", sealed)
	var fingerprint string
	var expires int64
	_, err = fmt.Sscanf(string(data), "%s %d", &fingerprint, &expires)
	if !ok || err != nil || time.Now().Unix() > expires {
		return Caller{}, false
	}
	caller, err := l.Tokens.Recheck(fingerprint)
	return caller, err == nil && caller.SeesAll()
}

// isCrossOrigin reports whether another origin made the request. Following a link from elsewhere is allowed, and changes nothing.
func isCrossOrigin(r *http.Request) bool {
	if origin := r.Header.Get("Origin"); origin != "" {
		if u, err := url.Parse(origin); err != nil || u.Host != r.Host {
			return true
		}
	}
	switch r.Header.Get("Sec-Fetch-Site") {
	case "same-origin", "none":
		return false
	case "":
		return r.Method != http.MethodGet && r.Method != http.MethodHead && r.Header.Get("Origin") == ""
	}
	return r.Method != http.MethodGet || r.Header.Get("Sec-Fetch-Dest") != "document"
}

// Guard passes on a signed-in request from this server's own pages, with its caller in the context.
func (l *Logins) Guard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("X-Frame-Options", "SAMEORIGIN")
		header.Set("Referrer-Policy", "same-origin")
		header.Set("Cross-Origin-Opener-Policy", "same-origin")
		name, _, err := net.SplitHostPort(r.Host)
		if err != nil {
			name = r.Host
		}
		caller, signedIn := l.caller(r)
		switch {
		case !l.OwnHost(name): // prevents DNS rebinding
			http.Error(w, "This server does not go by that name. Use the address that `countersign open` gives.", http.StatusForbidden)
		case isCrossOrigin(r):
			http.Error(w, "Requests from other sites are refused.", http.StatusForbidden)
		case r.URL.Path == loginPath && r.Method == http.MethodGet:
			l.login(w, r)
		case !signedIn:
			http.Error(w, "You are not signed in. Run `countersign open` for a link.", http.StatusUnauthorized)
		default:
			r.Body = http.MaxBytesReader(w, r.Body, maxBody)
			next.ServeHTTP(w, r.WithContext(WithCaller(r.Context(), caller)))
		}
	})
}
