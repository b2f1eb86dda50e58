package auth

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/http"
	"net/url"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/countersign/countersign/internal/auth/signature"
	"github.com/countersign/countersign/internal/datadir"
)

const (
	// LoginPath is where a sign-in link leads.
	LoginPath = "/console/login"

	linkLifetime   = 5 * time.Minute
	cookieLifetime = 7 * 24 * time.Hour
	maxLinks       = 1000
	loginsFormat   = 1
	minKeyLength   = 26
)

// These are safe to show to anyone.
var (
	ErrBadLink = errors.New("this link was used already, or has expired")
	// ErrSignedIn is ErrBadLink for the browser that used the link.
	ErrSignedIn = fmt.Errorf("%w", ErrBadLink)
	ErrNoKey    = errors.New("the browser sent no key of its own: let this site run scripts and store data, and open the link again")
)

// Logins turns one-time links into cookies, and cookies into callers.
//
// A cookie holds a token's fingerprint, authenticated by the server's key. So the cookie cannot be used as a token, it
// survives a restart, and it stops working when its token does.
//
// A browser sends a cookie to every port of a host, and an agent may listen on one. So a cookie counts only together
// with the key that the browser signed in with. The console's script makes that key, keeps it in local storage, which no
// other port can read, and sends it in [KeyHeader]. The cookie holds its hash, and no answer ever holds the key.
type Logins struct {
	Tokens *Tokens
	Signer *signature.Signer
	// OwnHost reports whether a Host header's name is one that the server listens as.
	OwnHost func(name string) bool
	// PublicURL is the address at which people reach the server, perhaps through a proxy. It may be empty.
	PublicURL string

	mu     sync.Mutex
	stored loginsFile
	// used has the links that were used lately. The same browser may use one again, since its first answer can be lost.
	used map[linkUse]link
}

type linkUse struct{ codeHash, keyHash string }

// loginsFile has, by their hashes, the links that can still be used and the cookies that no longer can.
type loginsFile struct {
	Format    int                  `json:"format"`
	Links     map[string]link      `json:"links"`
	SignedOut map[string]time.Time `json:"signed_out"`
}

type link struct {
	Fingerprint string    `json:"fingerprint"`
	Expires     time.Time `json:"expires"`
}

func (l *Logins) path() string { return l.Tokens.dir.Path("logins.json") }

// Load reads the links and sign-outs from before a restart. It comes before any other method.
func (l *Logins) Load() error {
	l.used = map[linkUse]link{}
	l.stored = loginsFile{Format: loginsFormat, Links: map[string]link{}, SignedOut: map[string]time.Time{}}
	data, err := os.ReadFile(l.path())
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	} else if err := json.Unmarshal(data, &l.stored); err != nil {
		return fmt.Errorf("%s is damaged (%w): delete it, and run `countersign key rotate` so that no browser that was signed out comes back", l.path(), err)
	}
	return datadir.CheckFormat(l.path(), l.stored.Format, loginsFormat)
}

// save drops what has expired, and writes the rest. The caller holds mu.
func (l *Logins) save() error {
	maps.DeleteFunc(l.stored.Links, func(_ string, old link) bool { return time.Now().After(old.Expires) })
	maps.DeleteFunc(l.used, func(_ linkUse, old link) bool { return time.Now().After(old.Expires) })
	maps.DeleteFunc(l.stored.SignedOut, func(_ string, at time.Time) bool { return time.Since(at) > cookieLifetime })
	return datadir.WriteJSON(l.path(), l.stored)
}

// Link returns the path of a link that works once.
func (l *Logins) Link(fingerprint string) string {
	l.mu.Lock()
	defer l.mu.Unlock()
	for old := range l.stored.Links {
		if len(l.stored.Links) >= maxLinks {
			delete(l.stored.Links, old)
		}
	}
	code := rand.Text()
	l.stored.Links[hash(code)] = link{fingerprint, time.Now().Add(linkLifetime)}
	_ = l.save() // on a full disk, which is when an operator needs to sign in, the link lasts only until a restart
	return LoginPath + "?code=" + code
}

// LinkFor returns the address of a link that signs another device in as the request's caller.
func (l *Logins) LinkFor(r *http.Request) string {
	return l.Base(r) + l.Link(l.readCookie(r).fingerprint)
}

// CodeFor returns a code that signs a terminal in as the request's caller, once.
func (l *Logins) CodeFor(r *http.Request) string {
	_, code, _ := strings.Cut(l.LinkFor(r), "?code=")
	return code
}

// Redeem uses up the code in an Authorization header, and returns a token for the person whom it stands for.
func (l *Logins) Redeem(header string) (token string, expires time.Time, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	found := l.stored.Links[Fingerprint(header)]
	if _, err := l.Tokens.Recheck(found.Fingerprint); err != nil || time.Now().After(found.Expires) {
		return "", expires, ErrBadLink
	}
	delete(l.stored.Links, Fingerprint(header))
	if err := l.save(); err != nil {
		return "", expires, err
	}
	return l.Tokens.CopySignIn(found.Fingerprint)
}

// entrusted is a value that a browser holds for ten minutes, and cannot change.
type entrusted struct {
	Value any
	Until time.Time
}

const entrustedSuffix = "_attempt"

// Entrust leaves a value with the browser, in place of any other.
func (l *Logins) Entrust(w http.ResponseWriter, r *http.Request, value any) {
	const life = 10 * time.Minute
	data, _ := json.Marshal(entrusted{value, time.Now().Add(life)}) // it holds only text
	l.setCookie(w, r, entrustedSuffix, base64.RawURLEncoding.EncodeToString(l.Signer.Seal("entrusted:", data)), life)
}

// TakeBack fills in the value that was left with the browser, if that is still good.
func (l *Logins) TakeBack(w http.ResponseWriter, r *http.Request, value any) {
	l.setCookie(w, r, entrustedSuffix, "", -time.Second)
	for _, cookie := range r.CookiesNamed(l.cookieName() + entrustedSuffix) {
		var held entrusted
		sealed, _ := base64.RawURLEncoding.DecodeString(cookie.Value)
		if data, ok := l.Signer.Unseal("entrusted:", sealed); ok && json.Unmarshal(data, &held) == nil && time.Now().Before(held.Until) {
			_ = json.Unmarshal(data, &entrusted{Value: value}) // it has just been read
		}
	}
}

// WithPass returns an address at which the request's browser can read one path without its key, as it must an image.
func (l *Logins) WithPass(r *http.Request, path string) string {
	return (&url.URL{Path: path, RawQuery: PassParameter + "=" + l.pass(l.readCookie(r), path)}).String()
}

func (l *Logins) pass(cookie loginCookie, path string) string {
	return base64.RawURLEncoding.EncodeToString(l.Signer.Seal("pass:", fmt.Appendf(nil, "%s %x", cookie.id, path))[:sha256.Size])
}

func (l *Logins) hasPass(r *http.Request, cookie loginCookie) bool {
	return r.Method == http.MethodGet && hmac.Equal([]byte(r.URL.Query().Get(PassParameter)), []byte(l.pass(cookie, r.URL.Path)))
}

// Base is the server's address, for a link that is given to whoever sent the request.
func (l *Logins) Base(r *http.Request) string {
	if l.PublicURL != "" {
		return l.PublicURL
	} else if r.TLS != nil {
		return "https://" + r.Host
	}
	return "http://" + r.Host
}

// Holder returns whom a link's code would sign in. It does not use the link up, since a chat's preview fetches links too.
func (l *Logins) Holder(r *http.Request, code string) (Caller, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	_, caller, err := l.usableLink(r, code)
	return caller, err
}

// usableLink finds a link that is unused, or that this browser used without coming to be signed in. The caller holds mu.
func (l *Logins) usableLink(r *http.Request, code string) (link, Caller, error) {
	found, isUnused := l.stored.Links[hash(code)]
	if !isUnused {
		found = l.used[linkUse{hash(code), keyHash(r)}]
	}
	caller, err := l.Tokens.Recheck(found.Fingerprint)
	if signedIn, _ := CallerOf(r.Context()); time.Now().After(found.Expires) || err != nil {
		return link{}, Caller{}, ErrBadLink
	} else if !isUnused && signedIn.Name == caller.Name {
		return link{}, Caller{}, ErrSignedIn
	}
	return found, caller, nil
}

// SignIn uses a link up, and gives the browser its cookie. It returns the page that the person had asked for.
func (l *Logins) SignIn(w http.ResponseWriter, r *http.Request, code string) (next string, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	found, _, err := l.usableLink(r, code)
	if err != nil {
		return "", err
	} else if len(r.Header.Get(KeyHeader)) < minKeyLength {
		return "", ErrNoKey
	}
	delete(l.stored.Links, hash(code))
	if l.save() != nil {
		// A link that is still on disk would work again after a restart.
		if stored, err := os.ReadFile(l.path()); err == nil && strings.Contains(string(stored), hash(code)) {
			return "", errors.New("the sign-in could not be recorded: check the data directory's disk, and get a new link")
		}
	}
	l.used[linkUse{hash(code), keyHash(r)}] = found
	// The random part tells this browser's cookie from another's, so that it can be signed out alone.
	sealed := l.Signer.Seal("login:", fmt.Appendf(nil, "%s %d %s %s", found.Fingerprint, time.Now().Add(cookieLifetime).Unix(), rand.Text(), keyHash(r)))
	l.setCookie(w, r, "", base64.RawURLEncoding.EncodeToString(sealed), cookieLifetime)
	next = "/console/"
	if cookie, err := r.Cookie(l.cookieName() + nextSuffix); err == nil {
		if path, _ := url.QueryUnescape(cookie.Value); isOwnPage(path) {
			next = path
		}
		l.setCookie(w, r, nextSuffix, "", -time.Second)
	}
	return next, nil
}

// SignOut ends the request's cookie, and any copy of it.
func (l *Logins) SignOut(w http.ResponseWriter, r *http.Request) error {
	cookie := l.readCookie(r)
	l.setCookie(w, r, "", "", -time.Second)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.stored.SignedOut[cookie.id] = time.Now()
	maps.DeleteFunc(l.used, func(use linkUse, _ link) bool { return use.keyHash == cookie.keyHash })
	return l.save()
}

// nextSuffix ends the name of the cookie that holds the page to show after signing in.
const nextSuffix = "_next"

// cookieName differs between servers, since cookies ignore the port.
func (l *Logins) cookieName() string { return "countersign_" + signature.KeyID(l.Signer.Public()) }

func (l *Logins) setCookie(w http.ResponseWriter, r *http.Request, suffix, value string, lifetime time.Duration) {
	http.SetCookie(w, &http.Cookie{
		Name: l.cookieName() + suffix, Value: value, Path: "/", MaxAge: int(lifetime.Seconds()), HttpOnly: true, SameSite: http.SameSiteLaxMode,
		Secure: r.TLS != nil || strings.HasPrefix(r.Header.Get("Origin"), "https://"), // a proxy may have ended TLS
	})
}

func keyHash(r *http.Request) string { return hash(r.Header.Get(KeyHeader)) }

// loginCookie is what a cookie says: whose token it stands for, and which browser's key goes with it.
type loginCookie struct{ id, fingerprint, keyHash string }

// readCookie returns the zero value unless the request has a valid cookie. Another port can add others of the same name.
func (l *Logins) readCookie(r *http.Request) loginCookie {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, sent := range r.CookiesNamed(l.cookieName()) {
		sealed, _ := base64.RawURLEncoding.DecodeString(sent.Value)
		data, ok := l.Signer.Unseal("login:", sealed)
		cookie := loginCookie{id: hash(string(data))}
		var expires int64
		_, err := fmt.Sscanf(string(data), "%s %d %s %s", &cookie.fingerprint, &expires, new(string), &cookie.keyHash)
		if _, signedOut := l.stored.SignedOut[cookie.id]; ok && err == nil && !signedOut && time.Now().Unix() <= expires {
			return cookie
		}
	}
	return loginCookie{}
}
