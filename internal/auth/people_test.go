package auth

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/signals"
)

func TestAPersonIsTheirSubjectAndHasTheirGroupsRights(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, p := newStore(t), Provider{Issuer: "https://login.test", Groups: map[string][]string{"overseer": {"sre"}}, Life: time.Hour}
		_, err := s.Add("ann", []Role{Operator, Overseer})
		require.NoError(t, err)
		var fingerprint string
		signIn := func(subject, name string) Caller {
			fingerprint, err = s.SignIn(p, Identity{Issuer: p.Issuer, Subject: subject, Name: name, Groups: []string{"sre"}})
			require.NoError(t, err)
			caller, err := s.Recheck(fingerprint)
			require.NoError(t, err)
			return caller
		}
		ann := signIn("1", "Ann")
		assert.Equal(t, Caller{"ann", []Role{Overseer}, []string{"sre"}}, ann, "she counts as the token of her name, and has none of its rights")
		require.Error(t, payload.MayApprove(&signals.Approvers{Allowed: []string{"ann"}}, "", ann.Name, ann.Groups...))
		assert.Equal(t, []string{"ann", "ann-2", "person", "bo"}, []string{signIn("1", "renamed").Name, signIn("2", "ann").Name, signIn("3", "雪").Name, signIn("4", "<b o>").Name})
		_, err = s.Edit("", Edit{Action: ActionRevoke, Name: "ann"}, nil)
		require.ErrorContains(t, err, "--only token")
		_, err = s.Edit("", Edit{Action: ActionRevoke, Name: "ann", Only: "token"}, nil)
		require.NoError(t, err)
		for _, isPerson := range []bool{false, true} {
			revoked, _ := s.RevokedSince("ann", isPerson, Overseer, time.Now())
			assert.Equal(t, !isPerson, revoked)
		}
		assert.Equal(t, "orchestrator-2", signIn("5", "orchestrator").Name)
		_, err = s.Recheck("")
		require.ErrorIs(t, err, ErrBadToken)

		for _, rules := range []Provider{{}, p} {
			require.NoError(t, s.UseProvider("operator", rules))
			_, err = s.Recheck(fingerprint)
			assert.Equal(t, rules.Issuer == "", err != nil, "a sign-in follows the rules that are in force")
		}
		time.Sleep(time.Hour)
		_, err = s.Recheck(fingerprint)
		require.ErrorIs(t, err, ErrBadToken)
	})
}
