// Package inprocess is the real door, index and service in front of a fake Temporal server, for tests of what is built on them.
package inprocess

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"github.com/countersign/countersign/internal/audit"
	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/datadir"
	"github.com/countersign/countersign/internal/secret"
	"github.com/countersign/countersign/internal/server/door"
	"github.com/countersign/countersign/internal/server/fleet"
	"github.com/countersign/countersign/internal/service"
	"github.com/countersign/countersign/internal/temporal"
	"github.com/countersign/countersign/internal/testing/fake"
	"github.com/countersign/countersign/signals"
	"github.com/countersign/countersign/starter"
)

// Server has no host.
type Server struct {
	Temporal *fake.Temporal
	Conn     *temporal.Conn
	Door     *door.Door
	Service  *service.Service
	// Agent, Ann and Olga are the contexts of an orchestrator, an overseer and an operator.
	Agent, Ann, Olga context.Context
}

// Start returns a server that lasts until the test ends.
func Start(t *testing.T) *Server {
	as := func(name string, role auth.Role) context.Context {
		return auth.WithCaller(t.Context(), auth.Caller{Name: name, Roles: []auth.Role{role}})
	}
	s := &Server{Temporal: fake.StartTemporal(t), Agent: as("agent", auth.Orchestrator), Ann: as("ann", auth.Overseer), Olga: as("olga", auth.Operator)}
	dir, log := datadir.Dir(t.TempDir()), zap.NewNop()
	err := dir.Create()
	require.NoError(t, err)
	s.Conn, err = temporal.Dial(t.Context(), temporal.Target{Address: s.Temporal.Address, Namespace: "n"}, log)
	require.NoError(t, err)
	t.Cleanup(func() { s.Conn.Close() })
	s.Conn.Index.Enable(nil)
	store, err := audit.OpenStore(dir.Path(audit.StoreFile))
	require.NoError(t, err)
	t.Cleanup(func() { store.Close() })
	signer, err := auth.LoadSigner(dir.Path(auth.KeyFolder))
	require.NoError(t, err)
	tokens, recorder := auth.OpenTokens(dir), &audit.Recorder{Store: store, Signer: signer, Tokens: auth.OpenTokens(dir)}
	for name, role := range map[string]auth.Role{"agent": auth.Orchestrator, "ann": auth.Overseer} {
		_, err := tokens.Add(name, []auth.Role{role})
		require.NoError(t, err)
	}
	s.Door = &door.Door{
		Upstream: s.Conn.GRPC, Namespace: "n", Signer: signer, Secrets: new(secret.Set), Log: log, MaxPending: func() int { return 10 }, Index: s.Conn.Index, Records: recorder, Tokens: tokens, Dir: dir,
	}
	s.Service = service.New(s.Door, s.Conn.Index, new(fleet.Fleet), nil, tokens, recorder, new(secret.Set), log)
	return s
}

// Submit has the agent submit scripts as one batch.
func (s *Server) Submit(t *testing.T, scripts ...string) []signals.Block {
	var request starter.Request
	for _, script := range scripts {
		request.Blocks = append(request.Blocks, starter.Code{Language: "sh", Code: script})
	}
	blocks, err := s.Service.Submit(s.Agent, request)
	require.NoError(t, err)
	return blocks
}
