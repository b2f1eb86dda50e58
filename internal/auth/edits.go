package auth

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"slices"
	"time"

	"github.com/countersign/countersign/internal/apierror"
	"github.com/countersign/countersign/internal/secret"
	"github.com/countersign/countersign/signals"
)

// The values of Edit.Action.
const (
	ActionAdd     = "add"
	ActionRotate  = "rotate"
	ActionRoles   = "roles"
	ActionRevoke  = "revoke"
	ActionReadmit = "readmit"
)

// maxOverlap bounds how long a rotated token goes on working.
const maxOverlap = 30 * 24 * time.Hour

// Edit is an operator's change to a token, or to a person who signs in.
type Edit struct {
	Action string `json:"-"`
	Name   string `json:"-"`
	Roles  []Role `json:"roles,omitempty"`
	// ExpiresAt is that of a new token. Zero is never or, in a rotation, the old token's.
	ExpiresAt time.Time `json:"expires_at,omitzero"`
	// Only says, where a token and a person share a name, which to revoke: "token" or "person".
	Only string `json:"only,omitempty"`
	// OverlapSeconds is how long the old token works after a rotation.
	OverlapSeconds float64 `json:"overlap_seconds,omitempty"`
}

// Change is something that was done to the tokens or keys. It stays in their file until it has joined the signed chain.
type Change struct {
	ID   string    `json:"id"`
	At   time.Time `json:"at"`
	Kind string    `json:"kind"`
	By   string    `json:"by"`
	Name string    `json:"name"`
	// Token is as the change left it.
	Token *Token `json:"token,omitempty"`
}

func (c *tokenFile) note(kind, by string, t Token) {
	c.Changes = append(c.Changes, Change{ID: rand.Text(), At: time.Now().UTC(), Kind: kind, By: by, Name: t.Name, Token: &t})
}

// Add makes a token that never expires, as this machine's user.
func (s *Tokens) Add(name string, roles []Role) (string, error) {
	return s.Edit(LocalUser(), Edit{Action: ActionAdd, Name: name, Roles: roles}, nil)
}

// Edit makes a change, and returns any new token, which cannot be read back later. If the change lets someone approve, or gives
// out an overseer's token, it first calls announce, unless that is nil, and is not made if that fails.
func (s *Tokens) Edit(by string, edit Edit, announce func() error) (token string, err error) {
	if edit.Roles, err = checkRoles(edit); err != nil {
		return "", err
	} else if edit.OverlapSeconds < 0 || edit.OverlapSeconds > maxOverlap.Seconds() {
		return "", apierror.Invalid("the overlap can be at most 30d")
	} else if edit.Action == ActionAdd || edit.Action == ActionRotate {
		token = secret.NewToken()
	}
	return token, s.update(func(c *tokenFile) error {
		wasOverseer := slices.ContainsFunc(c.Tokens, func(e entry) bool { return e.isToken(edit.Name) && e.Has(Overseer) })
		changed, err := c.apply(by, edit, token)
		if err == nil && announce != nil && changed.Has(Overseer) && (edit.Action != ActionRoles || !wasOverseer) {
			err = announce()
		}
		if err == nil && edit.Action == ActionRotate {
			err = s.refreshFiles(changed.Previous, token)
		}
		return err
	})
}

func checkRoles(edit Edit) (roles []Role, err error) {
	if takesRoles := edit.Action == ActionAdd || edit.Action == ActionRoles; takesRoles && len(edit.Roles) == 0 {
		return nil, apierror.Invalid("a token needs a role: give --role with one of %s", JoinRoles(Roles, ", "))
	} else if !takesRoles && len(edit.Roles) > 0 {
		return nil, apierror.Invalid("only %s and %s take roles", ActionAdd, ActionRoles)
	}
	for _, name := range edit.Roles {
		role, err := ParseRole(string(name))
		if err != nil {
			return nil, apierror.Invalid("%v", err)
		}
		roles = append(roles, role)
	}
	return slices.Compact(slices.Sorted(slices.Values(roles))), nil
}

// apply returns the entry that an edit has added or changed. For a revocation, that is the zero value.
func (c *tokenFile) apply(by string, edit Edit, token string) (entry, error) {
	at := slices.IndexFunc(c.Tokens, func(e entry) bool { return e.isToken(edit.Name) })
	person := slices.IndexFunc(c.Tokens, func(e entry) bool { return e.Name == edit.Name && e.Subject != "" })
	switch {
	case edit.Action == ActionAdd:
		if err := signals.CheckName("token name", edit.Name); err != nil {
			return entry{}, apierror.Invalid("%v", err)
		} else if slices.ContainsFunc(c.Tokens, func(e entry) bool { return e.IsNamed(edit.Name) }) { // in any case, it would read as one person in the record
			return entry{}, apierror.Conflict("a token or a person called %q exists: rotate the token, or choose another name", edit.Name)
		}
		at, c.Tokens = len(c.Tokens), append(c.Tokens, newEntry(edit.Name, token, edit.Roles...))
		c.Tokens[at].ExpiresAt = edit.ExpiresAt
		c.note("token_added", by, c.Tokens[at].Token)
	case at < 0 && person < 0:
		return entry{}, apierror.NotFound("there is no token called %.80q: see `countersign token list`", edit.Name)
	case edit.Action == ActionRevoke:
		switch {
		case edit.Only == "" && at >= 0 && person >= 0 && !c.Tokens[person].Revoked:
			return entry{}, apierror.Conflict("%s is both a token and a person who signs in: add --only token or --only person, and run it again for the other", edit.Name)
		case edit.Only == "person" || edit.Only == "" && at < 0:
			at = person
		}
		if at < 0 || !slices.Contains([]string{"", "token", "person"}, edit.Only) {
			return entry{}, apierror.NotFound("there is no %.20s called %s: see `countersign token list`", edit.Only, edit.Name)
		}
		c.Tokens[at].Revoked, c.Tokens[at].Roles, c.Tokens[at].SignIns = true, []Role{}, nil
		if c.note("token_revoked", by, c.Tokens[at].Token); at != person {
			c.Tokens = slices.Delete(c.Tokens, at, at+1)
		}
		return entry{}, nil
	case edit.Action == ActionReadmit:
		if at = person; at < 0 || !c.Tokens[at].Revoked {
			return entry{}, apierror.Conflict("%s is not a person who was revoked: see `countersign token list`", edit.Name)
		}
		c.Tokens[at].Revoked, c.Tokens[at].CreatedAt = false, time.Now().UTC() // what was withdrawn stays so
		c.note("person_readmitted", by, c.Tokens[at].Token)
	case at < 0:
		return entry{}, apierror.Conflict("%s signs in through the identity provider, and has no token: change their groups there", edit.Name)
	case edit.Action == ActionRoles:
		c.Tokens[at].Roles = edit.Roles
		c.note("roles_changed", by, c.Tokens[at].Token)
	case edit.Action == ActionRotate:
		e := &c.Tokens[at]
		if e.Expired() && edit.ExpiresAt.IsZero() {
			return entry{}, apierror.Conflict("the token of %s has expired: give the new one's lifetime with --expires", edit.Name)
		} else if e.Expired() {
			edit.OverlapSeconds = 0
		}
		e.ExpiresAt = cmp.Or(edit.ExpiresAt, e.ExpiresAt)
		e.Previous, e.PreviousUntil, e.Hash = e.Hash, time.Now().Add(time.Duration(edit.OverlapSeconds*float64(time.Second))).UTC(), hash(token)
		c.note("token_rotated", by, e.Token)
	default:
		return entry{}, apierror.Invalid("%.40q cannot be done to a token: use add, rotate, roles, revoke or readmit", edit.Action)
	}
	return c.Tokens[at], nil
}

// NoteNewKey puts a rotation of the signing key among the changes.
func (s *Tokens) NoteNewKey(by, keyID string) error {
	return s.update(func(c *tokenFile) error {
		c.Changes = append(c.Changes, Change{ID: rand.Text(), At: time.Now().UTC(), Kind: "key_rotated", By: by, Name: keyID})
		return nil
	})
}

// Changes returns those that have not joined the chain, and the tokens as they have left them.
func (s *Tokens) Changes() ([]Change, []Token, error) {
	c, err := s.read()
	return c.Changes, c.describe(), err
}

// ForgetChanges drops those that have joined the chain.
func (s *Tokens) ForgetChanges(recorded []Change) error {
	err := s.update(func(c *tokenFile) error {
		c.Changes = slices.DeleteFunc(c.Changes, func(change Change) bool {
			return slices.ContainsFunc(recorded, func(r Change) bool { return r.ID == change.ID })
		})
		return nil
	})
	if err != nil {
		return fmt.Errorf("note that changes of tokens are on record: %w", err)
	}
	return nil
}
