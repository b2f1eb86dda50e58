// Package auth establishes who a caller is: bearer tokens with their roles, browser sign-in,
// and the files of the keys that sign what a caller submitted or decided.
package auth

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/countersign/countersign/internal/datadir"
	"github.com/countersign/countersign/signals"
)

const format = 2

// Authentication errors. Both are safe to show to the caller.
var (
	ErrNoToken  = errors.New("no token was given: send \"Authorization: Bearer TOKEN\" with one from the operator")
	ErrBadToken = errors.New("the token is unknown, revoked or expired: ask the operator for a new one")
)

// Token describes a token without revealing it, or a person who signs in.
type Token struct {
	Caller
	CreatedAt time.Time `json:"created_at"`
	// ExpiresAt is zero for a token that never expires. Unlike a revocation, an expiry withdraws nothing.
	ExpiresAt time.Time `json:"expires_at,omitzero"`
	// Issuer and Subject are a person's. Their Roles come from their Groups, and ExpiresAt is when their last sign-in ends.
	Issuer  string `json:"issuer,omitempty"`
	Subject string `json:"subject,omitempty"`
	// Revoked keeps a person from signing in. A revoked token is simply gone.
	Revoked bool `json:"revoked,omitempty"`
}

// Expired reports whether the token's time is up.
func (t Token) Expired() bool { return !t.ExpiresAt.IsZero() && time.Now().After(t.ExpiresAt) }

type entry struct {
	Token
	Hash string `json:"hash"`
	// Previous is the hash from before a rotation, which works until PreviousUntil.
	Previous      string    `json:"previous,omitempty"`
	PreviousUntil time.Time `json:"previous_until,omitzero"`
	// SignIns are a person's, who has no Hash.
	SignIns []signIn `json:"sign_ins,omitempty"`
}

func (e entry) isToken(name string) bool { return e.Name == name && e.Subject == "" }

func (e entry) accepts(fingerprint string) bool {
	isCurrent := func(s signIn) bool { return s.Hash == fingerprint && time.Now().Before(s.Expires) }
	return fingerprint != "" && len(e.Roles) > 0 && !e.Expired() &&
		(e.Hash == fingerprint || isCurrent(signIn{e.Previous, e.PreviousUntil}) || slices.ContainsFunc(e.SignIns, isCurrent))
}

type tokenFile struct {
	Format  int      `json:"format"`
	Tokens  []entry  `json:"tokens"`
	Changes []Change `json:"changes,omitempty"`
}

func (c *tokenFile) describe() []Token {
	list := make([]Token, len(c.Tokens))
	for i, e := range c.Tokens {
		list[i] = e.Token
	}
	return list
}

// Tokens is the token file of a data directory. Several processes may use it
// at once, and each sees the others' changes on its next call.
type Tokens struct {
	dir datadir.Dir
	// hasProvider means that there may be overseers who have yet to sign in.
	hasProvider atomic.Bool

	mu     sync.Mutex
	seen   fs.FileInfo
	cached tokenFile
}

// OpenTokens returns the directory's store.
func OpenTokens(dir datadir.Dir) *Tokens { return &Tokens{dir: dir} }

const tokensFile = "tokens.json"

// Files lists the files in a server's data directory that hold its tokens and keys.
func Files() []string {
	return []string{tokensFile, filepath.Join(KeyFolder, privateFile), filepath.Join(KeyFolder, PublicKeysFile)}
}

func (s *Tokens) path() string { return s.dir.Path(tokensFile) }

func hash(token string) string {
	sum := sha256.Sum256([]byte(token))
	return hex.EncodeToString(sum[:])
}

// read returns fs.ErrNotExist if no token was ever stored.
func (s *Tokens) read() (tokenFile, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	info, err := os.Stat(s.path())
	if err != nil {
		return tokenFile{}, err
	}
	if s.seen != nil && os.SameFile(s.seen, info) && s.seen.ModTime().Equal(info.ModTime()) && s.seen.Size() == info.Size() {
		return s.cached, nil
	}
	data, err := os.ReadFile(s.path())
	if err != nil {
		return tokenFile{}, err
	}
	var c tokenFile
	if err := json.Unmarshal(data, &c); err != nil {
		return tokenFile{}, fmt.Errorf("%s is damaged (%w): restore it from a backup", s.path(), err)
	}
	if err := datadir.CheckFormat(s.path(), c.Format, format); err != nil {
		return tokenFile{}, err
	}
	s.seen, s.cached = info, c
	return c, nil
}

// update changes the file under its lock. A store's first update also makes the default tokens.
func (s *Tokens) update(change func(*tokenFile) error) error {
	if err := s.dir.Create(); err != nil {
		return err
	}
	unlock, err := datadir.LockFile(s.dir.Path("tokens.lock"), datadir.Exclusive)
	if err != nil {
		return err
	}
	defer unlock()
	c, err := s.read()
	if errors.Is(err, fs.ErrNotExist) {
		if c, err = s.defaults(); err == nil {
			err = s.write(c)
		}
	}
	if err != nil || change == nil {
		return err
	}
	c.Tokens, c.Changes = slices.Clone(c.Tokens), slices.Clone(c.Changes)
	if err := change(&c); err != nil {
		return err
	}
	return s.write(c)
}

func (s *Tokens) write(c tokenFile) error {
	c.Format = format
	return datadir.WriteJSON(s.path(), c)
}

// Init makes the default tokens unless the store exists already.
func (s *Tokens) Init() error { return s.update(nil) }

// Authenticate returns the caller that an Authorization header, or a bare token, stands for.
func (s *Tokens) Authenticate(header string) (Caller, error) {
	fingerprint := Fingerprint(header)
	if fingerprint == hash("") {
		return Caller{}, ErrNoToken
	}
	return s.Recheck(fingerprint)
}

// Fingerprint identifies the token in an Authorization header, so that a login can be tied to it without keeping it.
func Fingerprint(header string) string {
	words := strings.Fields(header)
	if len(words) > 0 && strings.EqualFold(words[0], "bearer") {
		words = words[1:]
	}
	return hash(strings.Join(words, " "))
}

// Recheck returns the caller whose token has the fingerprint, if that token still works.
func (s *Tokens) Recheck(fingerprint string) (Caller, error) {
	c, err := s.read()
	if err != nil {
		return Caller{}, err
	}
	for _, e := range c.Tokens {
		if e.accepts(fingerprint) {
			return e.Caller, nil
		}
	}
	return Caller{}, ErrBadToken
}

// List returns every token's description.
func (s *Tokens) List() ([]Token, error) {
	if err := s.Init(); err != nil {
		return nil, err
	}
	return s.Known()
}

// Shortfall says why a block of a submitter could never get the approvals that it needs, or returns "".
func (s *Tokens) Shortfall(needs signals.Approvers, submitter string) string {
	if s.hasProvider.Load() && (len(needs.Allowed) == 0 || slices.ContainsFunc(needs.Allowed, signals.IsGroup)) {
		return ""
	}
	tokens, err := s.Known()
	able := slices.DeleteFunc(tokens, func(t Token) bool {
		return !t.Has(Overseer) || t.Expired() || t.Subject != "" || t.Name == submitter || len(needs.Allowed) > 0 && !slices.ContainsFunc(needs.Allowed, t.IsNamed)
	})
	missing := slices.DeleteFunc(slices.Clone(needs.Allowed), func(name string) bool {
		return name == submitter || slices.ContainsFunc(able, func(t Token) bool { return t.IsNamed(name) })
	})
	switch {
	case err != nil || len(able) >= needs.Needed:
		return ""
	case slices.ContainsFunc(missing, signals.IsGroup):
		return "it cannot get its approvals, because its profile names a group, and the server has no identity provider: an operator must configure [oidc]"
	case len(missing) > 0:
		return fmt.Sprintf("it cannot get its approvals, because there is no overseer's token for %s: an operator must run `countersign token add %s --role overseer`", strings.Join(missing, " or "), missing[0])
	}
	return fmt.Sprintf("it cannot get its %d approvals, because too few overseers have tokens: an operator must add one for each person", needs.Needed)
}

// IsNamed reports whether a name is the caller's. No two tokens' names differ only in case.
func (c Caller) IsNamed(name string) bool { return strings.EqualFold(c.Name, name) }

// Known is List for a store that exists. It writes nothing.
func (s *Tokens) Known() ([]Token, error) {
	c, err := s.read()
	return c.describe(), err
}

func newEntry(name, token string, roles ...Role) entry {
	return entry{Token: Token{Caller: Caller{Name: name, Roles: roles}, CreatedAt: time.Now().UTC()}, Hash: hash(token)}
}

// RevokedSince reports whether the token that a name had at the given time has been revoked, or has lost a role.
// A token that was rotated is still the same one. A new one of the same name is not, nor is a person.
func (s *Tokens) RevokedSince(name string, isPerson bool, role Role, at time.Time) (bool, error) {
	c, err := s.read()
	return !slices.ContainsFunc(c.Tokens, func(e entry) bool {
		return e.Name == name && (e.Subject != "") == isPerson && e.Has(role) && !e.CreatedAt.After(at)
	}), err
}
