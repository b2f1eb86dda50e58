package e2e

import (
	"crypto/rand"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/internal/datadir"
	"github.com/countersign/countersign/internal/testing/testenv"
	"github.com/countersign/countersign/signals"
)

// team is a server in front of a Temporal cluster, and two workers that each have an engine.
type team struct {
	*world
	workers []*world
	engines []*testenv.Engine
}

// newTeam gives each worker the settings and the default profile. Their blocks all write to the server's marks.
func newTeam(t *testing.T, settings, profile string) *team {
	m := &team{world: prepareWorld(t, "unix:///nowhere", "", "")}
	m.temporal = startTemporalCluster(t)
	t.Cleanup(m.crash) // before Temporal's
	m.flags, m.env = []string{"--temporal-address", m.temporal.addresses[0]}, m.temporal.env()
	m.start()
	m.shareKeys()
	for range 2 {
		engine := testenv.StartEngine(t)
		w := prepareWorld(t, engine.Host, "", "")
		w.marks, w.flags = m.marks, []string{"--keys", m.keys(), "--listen", "127.0.0.1:0"}
		w.env = append(m.temporal.env(), "TEMPORAL_ADDRESS="+m.temporal.addresses[0])
		w.configure(settings, profile)
		m.workers, m.engines = append(m.workers, w), append(m.engines, engine)
		m.startWorker(w)
	}
	return m
}

func (m *team) keys() string { return m.dir.Path("..", "public.pem") }

func (m *team) shareKeys() {
	require.NoError(m.t, datadir.WriteFile(m.keys(), []byte(m.cli("key", "public"))))
}

func (m *team) startWorker(w *world) {
	m.t.Helper()
	before := len(w.log())
	w.launch("worker")
	testenv.Eventually(m.t, "the worker is ready", func() bool {
		require.NotContains(m.t, w.log(), "\ncountersign: ")
		return strings.Contains(w.log()[before:], `"ready"`)
	})
	testenv.Eventually(m.t, "the server has reached the worker", func() bool {
		h := m.host(w)
		return h.State == signals.HostUp && strings.Contains(w.log()[before:], `"`+h.Address+`"`)
	})
}

// host is the server's view of a worker. It is the zero value if it has none.
func (m *team) host(w *world) signals.Host {
	hosts, _ := m.operator.Hosts(m.ctx)
	for _, h := range hosts {
		if h.ID == w.hostID {
			return h
		}
	}
	return signals.Host{}
}

func (m *team) awaitHost(w *world, state signals.HostState) {
	m.t.Helper()
	testenv.Eventually(m.t, "the host is "+string(state), func() bool { return m.host(w).State == state })
}

// sessionOn opens sessions until one is on the worker, and returns its name.
func (m *team) sessionOn(w *world) (name string) {
	m.t.Helper()
	var others []string
	testenv.Eventually(m.t, "a session is placed on the host", func() bool {
		s, err := m.orchestrator.OpenSession(m.ctx, rand.Text(), "")
		require.NoError(m.t, err)
		if name = s.Name; s.Host != w.hostID {
			others = append(others, name)
		}
		return s.Host == w.hostID
	})
	m.close(others...)
	return name
}

func (m *team) close(sessions ...string) {
	for _, name := range sessions {
		_, err := m.orchestrator.CloseSession(m.ctx, name)
		require.NoError(m.t, err)
	}
}
