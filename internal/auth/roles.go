package auth

import (
	"context"
	"fmt"
	"slices"
	"strings"
)

// Role is a set of things that a token may do.
type Role string

// The roles. docs/security.md says what each may do.
const (
	Orchestrator Role = "orchestrator"
	Overseer     Role = "overseer"
	Operator     Role = "operator"
	Auditor      Role = "auditor"
	Uploader     Role = "uploader"
)

// Roles lists every role.
var Roles = []Role{Orchestrator, Overseer, Operator, Auditor, Uploader}

// Readers are the roles that may read what others submitted.
var Readers = []Role{Overseer, Operator, Auditor}

// ParseRole reads a role's name, in any letter case.
func ParseRole(name string) (Role, error) {
	role := Role(strings.ToLower(strings.TrimSpace(name)))
	if !slices.Contains(Roles, role) {
		return "", fmt.Errorf("role %.40q is unknown: use %s", name, JoinRoles(Roles, ", "))
	}
	return role, nil
}

// JoinRoles lists roles for a message.
func JoinRoles(roles []Role, separator string) string {
	names := make([]string, len(roles))
	for i, role := range roles {
		names[i] = string(role)
	}
	return strings.Join(names, separator)
}

// Caller is an authenticated token. The zero value may do nothing.
type Caller struct {
	Name  string `json:"name"`
	Roles []Role `json:"roles"`
	// Groups are those of a person who has signed in through the identity provider. A token has none.
	Groups []string `json:"groups,omitempty"`
}

// Has reports whether the caller holds any of the roles.
func (c Caller) Has(roles ...Role) bool {
	return slices.ContainsFunc(roles, func(role Role) bool { return slices.Contains(c.Roles, role) })
}

// SeesAll reports whether the caller may read what others submitted.
func (c Caller) SeesAll() bool { return c.Has(Readers...) }

type callerKey struct{}

// WithCaller marks ctx as acting for an authenticated caller.
func WithCaller(ctx context.Context, c Caller) context.Context {
	return context.WithValue(ctx, callerKey{}, c)
}

// CallerOf returns the caller that ctx acts for.
func CallerOf(ctx context.Context) (Caller, bool) {
	c, ok := ctx.Value(callerKey{}).(Caller)
	return c, ok
}
