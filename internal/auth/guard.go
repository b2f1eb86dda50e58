package auth

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"
)

const (
	// KeyHeader holds the browser's key. See [Logins].
	KeyHeader = "Countersign-Key"
	// PersonHeader says, in an answer, who is signed in. A page sends that back, so that it never acts as someone else.
	PersonHeader = "Countersign-Person"
	// PassParameter stands in for the key, for one path. See [Logins.WithPass].
	PassParameter = "pass"

	// maxBody is far more than any form or signal needs.
	maxBody = 1 << 20
)

// SignInEnded is the refusal of a browser whose token no longer works.
const SignInEnded = "You are signed out, because the token that you signed in with was revoked, was replaced or has expired."

// TerminalPath is where a code from the console is exchanged for a token.
const TerminalPath = "/console/terminal/token"

// Refuse answers a browser's request that is not let through.
type Refuse func(w http.ResponseWriter, r *http.Request, code int, message string)

func isOwnPage(path string) bool {
	return strings.HasPrefix(path, "/console/") || strings.HasPrefix(path, "/namespaces/")
}

// isCrossOrigin reports whether another origin made the request. Following a link from elsewhere is allowed, and changes nothing.
func (l *Logins) isCrossOrigin(r *http.Request) bool {
	if origin := r.Header.Get("Origin"); origin != "" && !strings.EqualFold(origin, l.PublicURL) {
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

func (l *Logins) isOwnHost(host string) bool {
	name := (&url.URL{Host: host}).Hostname()
	public, err := url.Parse(l.PublicURL)
	return l.OwnHost(name) || err == nil && name != "" && strings.EqualFold(name, public.Hostname())
}

// OwnPages passes on a request from this server's own pages. If it is signed in, its caller is in the context.
func (l *Logins) OwnPages(next http.Handler, refuse Refuse) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("X-Frame-Options", "SAMEORIGIN")
		header.Set("Referrer-Policy", "same-origin")
		header.Set("Cross-Origin-Opener-Policy", "same-origin")
		switch {
		case !l.isOwnHost(r.Host): // prevents DNS rebinding
			http.Error(w, "This server does not go by that name. Use the address that `countersign open` gives, or set public_url.", http.StatusForbidden)
		case l.isCrossOrigin(r):
			refuse(w, r, http.StatusForbidden, "Requests from other sites are refused.")
		default:
			if cookie, caller, ok := l.cookieHolder(r); ok && (cookie.keyHash == keyHash(r) || l.hasPass(r, cookie)) {
				header.Set(PersonHeader, caller.Name)
				r = r.WithContext(WithCaller(r.Context(), caller))
			}
			if r.Method != http.MethodPut || !strings.HasPrefix(r.URL.Path, "/console/") { // an upload has its session's limits
				r.Body = http.MaxBytesReader(w, r.Body, maxBody)
			}
			next.ServeHTTP(w, r)
		}
	})
}

// Guard is OwnPages for signed-in requests only.
func (l *Logins) Guard(next http.Handler, refuse Refuse) http.Handler {
	return l.OwnPages(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		caller, signedIn := CallerOf(r.Context())
		switch shown := r.Header.Get(PersonHeader); {
		case !signedIn:
			l.askToSignIn(w, r, refuse)
		case shown != "" && shown != caller.Name && !WantsPage(r): // a new page is headed by the new name
			refuse(w, r, http.StatusConflict, fmt.Sprintf("This browser is now signed in as %s, so this page, which is for %.80s, does nothing. Reload it to go on as %[1]s.", caller.Name, shown))
		default:
			next.ServeHTTP(w, r)
		}
	}), refuse)
}

// GuardStatic is Guard for what is the same for everyone, and is loaded without a script. It asks for the cookie alone.
func (l *Logins) GuardStatic(next http.Handler, refuse Refuse) http.Handler {
	return l.OwnPages(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, _, ok := l.cookieHolder(r); ok {
			next.ServeHTTP(w, r)
		} else {
			l.askToSignIn(w, r, refuse)
		}
	}), refuse)
}

// cookieHolder returns the request's cookie, and whom it was given to. That may not be who sent it.
func (l *Logins) cookieHolder(r *http.Request) (cookie loginCookie, caller Caller, ok bool) {
	cookie = l.readCookie(r)
	caller, err := l.Tokens.Recheck(cookie.fingerprint)
	return cookie, caller, err == nil && caller.SeesAll()
}

// WantsPage reports whether a request is for a page that the person is going to, and not for a part of one or an update.
func WantsPage(r *http.Request) bool {
	return r.Method == http.MethodGet && strings.HasPrefix(r.Header.Get("Accept"), "text/html")
}

// askToSignIn remembers the page that a person asked for, to show it once they sign in.
func (l *Logins) askToSignIn(w http.ResponseWriter, r *http.Request, refuse Refuse) {
	if WantsPage(r) && isOwnPage(r.URL.Path) {
		l.setCookie(w, r, nextSuffix, url.QueryEscape(r.URL.RequestURI()), time.Hour)
	}
	if cookie, _, ok := l.cookieHolder(r); !ok && cookie.fingerprint != "" {
		refuse(w, r, http.StatusUnauthorized, SignInEnded)
	} else {
		refuse(w, r, http.StatusUnauthorized, "You are not signed in.")
	}
}
