package auth

import (
	"net/http"
	"net/url"
	"strings"
	"time"
)

// maxBody is far more than any form or signal needs.
const maxBody = 1 << 20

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
			fingerprint, _ := l.readCookie(r)
			if caller, err := l.Tokens.Recheck(fingerprint); err == nil && caller.SeesAll() {
				r = r.WithContext(WithCaller(r.Context(), caller))
			}
			r.Body = http.MaxBytesReader(w, r.Body, maxBody)
			next.ServeHTTP(w, r)
		}
	})
}

// Guard is OwnPages for signed-in requests only. It remembers the page that a person asked for, to show it once they sign in.
func (l *Logins) Guard(next http.Handler, refuse Refuse) http.Handler {
	return l.OwnPages(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, signedIn := CallerOf(r.Context()); signedIn {
			next.ServeHTTP(w, r)
			return
		}
		if r.Method == http.MethodGet && r.Header.Get("Sec-Fetch-Dest") == "document" && isOwnPage(r.URL.Path) {
			l.setCookie(w, r, nextSuffix, url.QueryEscape(r.URL.RequestURI()), time.Hour)
		}
		refuse(w, r, http.StatusUnauthorized, "You are not signed in.")
	}), refuse)
}
