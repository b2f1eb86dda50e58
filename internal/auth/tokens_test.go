package auth

import (
	"fmt"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/internal/datadir"
)

func newStore(t *testing.T) *Tokens {
	t.Helper()
	s := OpenTokens(datadir.Dir(t.TempDir()))
	require.NoError(t, s.Init())
	return s
}

// nameOf returns "" for a token that is refused.
func nameOf(t *testing.T, s *Tokens, token string) string {
	t.Helper()
	caller, err := s.Authenticate(token)
	if err != nil {
		require.ErrorIs(t, err, ErrBadToken)
	}
	return caller.Name
}

func TestDefaults(t *testing.T) {
	s := newStore(t)
	stored, err := os.ReadFile(s.path())
	require.NoError(t, err)
	for _, role := range defaultRoles {
		info, err := os.Stat(s.dir.Path("tokens", string(role)))
		require.NoError(t, err)
		require.Equal(t, os.FileMode(0o600), info.Mode())
		token, err := s.Default(role)
		require.NoError(t, err)
		require.NotContains(t, string(stored), token)

		require.NoError(t, s.Init())
		caller, err := s.Authenticate("bearer  " + token + "\n")
		require.NoError(t, err)
		require.Equal(t, []Role{role}, caller.Roles)
		require.Equal(t, role != Orchestrator, caller.SeesAll())
	}
}

func TestAuthenticateRefuses(t *testing.T) {
	s := newStore(t)
	for header, want := range map[string]error{"": ErrNoToken, "Bearer ": ErrNoToken, "Bearer cst_0": ErrBadToken} {
		_, err := s.Authenticate(header)
		require.ErrorIs(t, err, want, header)
	}
	_, err := s.Recheck("")
	require.ErrorIs(t, err, ErrBadToken)
}

func TestAddRefuses(t *testing.T) {
	s := newStore(t)
	for name, problem := range map[string]string{"Operator": "exists", "a/b": "not valid"} {
		_, err := s.Add(name, []Role{Auditor})
		require.ErrorContains(t, err, problem)
	}
	_, err := s.Add("a", nil)
	require.ErrorContains(t, err, "needs a role")
}

func rotate(s *Tokens, name string, overlap time.Duration, expiry time.Time) (string, error) {
	return s.Edit("", Edit{Action: ActionRotate, Name: name, OverlapSeconds: overlap.Seconds(), ExpiresAt: expiry}, nil)
}

func TestRotate(t *testing.T) {
	s := newStore(t)
	first, err := s.Default(Operator)
	require.NoError(t, err)
	second, err := rotate(s, "operator", time.Hour, time.Time{})
	require.NoError(t, err)
	require.Equal(t, "operator", nameOf(t, s, first))
	require.Equal(t, "operator", nameOf(t, s, second))

	third, err := rotate(s, "operator", 0, time.Time{})
	require.NoError(t, err)
	require.Empty(t, nameOf(t, s, first))
	require.Empty(t, nameOf(t, s, second))
	require.Equal(t, "operator", nameOf(t, s, third))
	inFile, err := s.Default(Operator)
	require.NoError(t, err)
	require.Equal(t, third, inFile)
}

func TestAnotherStoreSeesARevocation(t *testing.T) {
	s := newStore(t)
	server := OpenTokens(s.dir)
	old, err := s.Add("agent-1", []Role{Orchestrator})
	require.NoError(t, err)
	current, err := rotate(s, "agent-1", time.Hour, time.Time{})
	require.NoError(t, err)
	require.Equal(t, "agent-1", nameOf(t, server, old))

	_, err = s.Edit("", Edit{Action: ActionRevoke, Name: "agent-1"}, nil)
	require.NoError(t, err)
	require.Empty(t, nameOf(t, server, old))
	require.Empty(t, nameOf(t, server, current))
	_, err = s.Edit("", Edit{Action: ActionRevoke, Name: "agent-1"}, nil)
	require.ErrorContains(t, err, "no token called")
}

func TestConcurrentAddsAreAllKept(t *testing.T) {
	dir := datadir.Dir(t.TempDir())
	errs := make([]error, 8)
	var wg sync.WaitGroup
	for i := range errs {
		wg.Go(func() { _, errs[i] = OpenTokens(dir).Add(fmt.Sprint("agent-", i), []Role{Auditor}) })
	}
	wg.Wait()
	require.Equal(t, make([]error, len(errs)), errs)
	list, err := OpenTokens(dir).List()
	require.NoError(t, err)
	require.Len(t, list, len(defaultRoles)+len(errs))
}

func TestAnUnreadableStoreIsLeftAlone(t *testing.T) {
	for tokenFile, problem := range map[string]string{`{"format": 3}`: "upgrade countersign", "{": "damaged"} {
		s := newStore(t)
		require.NoError(t, os.WriteFile(s.path(), []byte(tokenFile), 0o600))
		require.ErrorContains(t, s.Init(), problem)
		_, err := s.Authenticate("a")
		require.ErrorContains(t, err, problem)
	}
}

func TestAnExpiredTokenStopsWorkingAndWithdrawsNothing(t *testing.T) {
	s := OpenTokens(datadir.Dir(t.TempDir()))
	expired, err := s.Edit("", Edit{Action: ActionAdd, Name: "guest", Roles: []Role{Overseer}, ExpiresAt: time.Now().Add(-time.Second)}, nil)
	require.NoError(t, err)
	_, err = s.Authenticate(expired)
	require.ErrorIs(t, err, ErrBadToken)
	revoked, err := s.RevokedSince("guest", false, Overseer, time.Now())
	require.NoError(t, err)
	assert.False(t, revoked)

	_, err = rotate(s, "guest", 0, time.Time{})
	require.ErrorContains(t, err, "--expires")
	renewed, err := rotate(s, "guest", time.Hour, time.Now().Add(time.Hour))
	require.NoError(t, err)
	_, err = s.Authenticate(renewed)
	require.NoError(t, err)
	_, err = s.Authenticate(expired)
	require.ErrorIs(t, err, ErrBadToken, "an overlap does not bring it back")
}
