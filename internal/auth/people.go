package auth

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/countersign/countersign/internal/secret"
)

// Identity is what an identity provider says of a person. Only Issuer and Subject tell one from another.
type Identity struct {
	Issuer, Subject, Name string
	Groups                []string
}

// Provider is the operator's rules for those who sign in. The zero value admits nobody.
type Provider struct {
	Issuer string
	// Groups has, for each role, the groups that give it.
	Groups map[string][]string
	Life   time.Duration
}

func (p Provider) rolesOf(t Token) []Role {
	return slices.DeleteFunc(slices.Sorted(slices.Values(Roles)), func(role Role) bool {
		return t.Revoked || t.Issuer != p.Issuer || !slices.ContainsFunc(p.Groups[string(role)], func(group string) bool { return slices.Contains(t.Groups, group) })
	})
}

// signIn is a token that a person was given, in a browser or a terminal.
type signIn struct {
	Hash    string    `json:"hash"`
	Expires time.Time `json:"expires"`
}

// maxSignIns is how many one person has at a time. Another ends the oldest.
const maxSignIns = 20

func (e *entry) addSignIn(token string, expires time.Time) {
	current := slices.DeleteFunc(slices.Clone(e.SignIns), func(s signIn) bool { return time.Now().After(s.Expires) })
	e.SignIns = append(current[max(len(current)+1-maxSignIns, 0):], signIn{hash(token), expires})
}

var notInName = regexp.MustCompile(`^[^A-Za-z0-9]+|[^A-Za-z0-9._@-]+`)

// nameFor returns a name for a person who is new. It is that of no other person, and of no agent. If it is a token's, the two count as one approver.
func (c *tokenFile) nameFor(wanted string) string {
	wanted = notInName.ReplaceAllString(wanted, "")
	wanted = cmp.Or(wanted[:min(len(wanted), 58)], "person")
	name := wanted
	for n := 2; slices.ContainsFunc(c.Tokens, func(e entry) bool { return (e.Subject != "" || e.Has(Orchestrator, Uploader)) && e.IsNamed(name) }); n++ {
		name = fmt.Sprint(wanted, "-", n)
	}
	if at := slices.IndexFunc(c.Tokens, func(e entry) bool { return e.IsNamed(name) }); at >= 0 {
		return c.Tokens[at].Name
	}
	return name
}

// These refusals are safe to show to the person.
var (
	ErrNoGroup = errors.New("you are in no group that may use this server: ask its operator")
	ErrRevoked = errors.New("an operator has revoked your access: ask them to readmit you")
)

// SignIn gives a person the roles of their groups, and returns the fingerprint of a new sign-in. Someone who has lost those
// groups also loses their earlier sign-ins.
func (s *Tokens) SignIn(p Provider, who Identity) (fingerprint string, err error) {
	token := secret.NewToken()
	var refusal error
	err = s.update(func(c *tokenFile) error {
		at := slices.IndexFunc(c.Tokens, func(e entry) bool { return e.Issuer == who.Issuer && e.Subject == who.Subject })
		e := entry{Token: Token{Caller: Caller{Name: c.nameFor(who.Name)}, Issuer: who.Issuer, Subject: who.Subject, CreatedAt: time.Now().UTC()}}
		if at >= 0 {
			e = c.Tokens[at]
		}
		e.Groups, e.ExpiresAt = who.Groups, time.Now().Add(p.Life).UTC()
		switch e.Roles = p.rolesOf(e.Token); {
		case e.Revoked:
			return ErrRevoked
		case len(e.Roles) == 0 && at < 0:
			return ErrNoGroup
		case len(e.Roles) == 0:
			refusal, e.SignIns, e.ExpiresAt = ErrNoGroup, nil, time.Now().UTC()
			c.note("sign_in_refused", e.Name, e.Token)
		default:
			for _, earlier := range e.SignIns { // the life may have been longer then
				if earlier.Expires.After(e.ExpiresAt) {
					e.ExpiresAt = earlier.Expires
				}
			}
			e.addSignIn(token, time.Now().Add(p.Life).UTC())
			c.note("signed_in", e.Name, e.Token)
		}
		if at < 0 {
			c.Tokens = append(c.Tokens, e)
		} else {
			c.Tokens[at] = e
		}
		return nil
	})
	return hash(token), cmp.Or(err, refusal)
}

// CopySignIn returns a token that stands for the same person as a sign-in, and ends when that does.
func (s *Tokens) CopySignIn(fingerprint string) (token string, expires time.Time, err error) {
	token = secret.NewToken()
	err = s.update(func(c *tokenFile) error {
		for i, e := range c.Tokens {
			if at := slices.IndexFunc(e.SignIns, func(s signIn) bool { return s.Hash == fingerprint }); at >= 0 {
				expires = e.SignIns[at].Expires
				c.Tokens[i].addSignIn(token, expires)
				return nil
			}
		}
		return ErrBadLink
	})
	return token, expires, err
}

// UseProvider gives each person the roles that their last known groups have under the provider's present rules.
func (s *Tokens) UseProvider(by string, p Provider) error {
	s.hasProvider.Store(p.Issuer != "")
	isOutdated := func(e entry) bool { return e.Subject != "" && !slices.Equal(e.Roles, p.rolesOf(e.Token)) }
	if c, err := s.read(); err != nil || !slices.ContainsFunc(c.Tokens, isOutdated) {
		return err
	}
	return s.update(func(c *tokenFile) error {
		for i, e := range c.Tokens {
			if isOutdated(e) {
				c.Tokens[i].Roles = p.rolesOf(e.Token)
				c.note("roles_changed", by, c.Tokens[i].Token)
			}
		}
		return nil
	})
}
