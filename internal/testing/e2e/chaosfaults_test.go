package e2e

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"syscall"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/internal/config"
	"github.com/countersign/countersign/internal/testing/testenv"
	"github.com/countersign/countersign/signals"
)

type faultKind struct {
	name string
	// inject returns once the fault is over. It is given the index of a host to strike, if it needs one.
	inject func(random *rand.Rand, host int)
}

// damage is a fault that destroys something, and so may explain a lost approval or result. No other kind may cost either.
type damage struct {
	kind string
	// victim is the start of a sandbox's ID. Empty means every sandbox on the host.
	host, victim string
	from, to     time.Time
}

func (c *chaos) damaged(kind, host, victim string, from time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.damage = append(c.damage, damage{kind, host, victim, from, time.Now()})
}

// stallLength is usually short. One time in six it outlasts an activity's heartbeat.
func stallLength(random *rand.Rand) time.Duration {
	if random.IntN(6) == 0 {
		return 9 * time.Second
	}
	return time.Duration(200+random.IntN(2000)) * time.Millisecond
}

func (c *chaos) faultKinds() []faultKind {
	kinds := []faultKind{
		{"kill serve", func(*rand.Rand, int) { c.crash(); c.start() }},
		{"stop serve", func(*rand.Rand, int) { _ = c.stop(syscall.SIGTERM); c.start() }},
		{"suspend serve", func(random *rand.Rand, _ int) { suspend(c.t, c.serve, stallLength(random)) }},
		{"stall the database", func(random *rand.Rand, _ int) { c.stallDatabase(stallLength(random)) }},
		{"lag the listings", func(random *rand.Rand, _ int) { c.whileListingsLag(func() { time.Sleep(stallLength(random)) }) }},
		{"fill the disk", func(random *rand.Rand, host int) {
			c.hosts[host].whileDiskIsFull(func() { time.Sleep(stallLength(random)) })
		}},
		{"reload", c.reload},
		{"kill a container", c.killContainer},
		{"terminate a workflow", c.terminateWorkflow},
		{"reset a workflow", c.resetWorkflow},
		{"restart the engine", func(_ *rand.Rand, host int) {
			defer c.damaged("restart the engine", c.hosts[host].hostID, "", time.Now())
			c.engines[host].Stop()
			c.engines[host].Start()
		}},
	}
	if c.team == nil {
		return kinds
	}
	return append(kinds, []faultKind{
		{"kill a worker", func(_ *rand.Rand, host int) { c.hosts[host].crash(); c.team.startWorker(c.hosts[host]) }},
		{"stop a worker", func(_ *rand.Rand, host int) {
			_ = c.hosts[host].stop(syscall.SIGTERM)
			c.team.startWorker(c.hosts[host])
		}},
		{"suspend a worker", func(random *rand.Rand, host int) { suspend(c.t, c.hosts[host].serve, stallLength(random)) }},
		{"suspend Temporal", func(random *rand.Rand, _ int) { suspend(c.t, c.temporal.process, stallLength(random)) }},
		{"kill Temporal", func(*rand.Rand, int) { c.temporal.crash(); c.temporal.start(); c.awaitReady() }},
		{"kill PostgreSQL", func(*rand.Rand, int) { c.temporal.postgres.Crash(); c.temporal.postgres.Start(); c.awaitReady() }},
	}...)
}

// reload gives a host's sandboxes another GENERATION, by command or by signal.
func (c *chaos) reload(random *rand.Rand, host int) {
	w, generation := c.hosts[host], fmt.Sprint(c.faults["reload"])
	w.configure(chaosSettings, "env.GENERATION = '"+generation+"'")
	loaded, err := config.Load(w.dir.Path(config.FileName), "")
	require.NoError(c.t, err)
	c.generations[loaded.Sandboxes()[0].Settings] = generation
	if random.IntN(2) == 0 {
		require.NoError(c.t, w.serve.Process.Signal(syscall.SIGHUP))
	} else {
		assert.Contains(c.t, w.cli("reload"), "profiles.default.env")
	}
}

// awaitReady waits until the cluster is back, since a server or a worker does not start without it.
func (c *chaos) awaitReady() {
	before := c.submitted.Load()
	testenv.Eventually(c.t, "the cluster takes blocks again", func() bool { return c.submitted.Load() > before+1 })
}

// The next three are tried until they land, since a victim may end first.

func (c *chaos) killContainer(random *rand.Rand, _ int) {
	testenv.Eventually(c.t, "a container is killed", func() bool {
		host := c.hosts[random.IntN(len(c.hosts))]
		listed, err := testenv.Docker(host.engine, "ps", "--filter", "label=countersign.host="+host.hostID, "--format", `{{.ID}}={{.Label "countersign.sandbox"}}`)
		containers := strings.Fields(listed)
		if err != nil || len(containers) == 0 {
			return false
		}
		container, sandbox, _ := strings.Cut(containers[random.IntN(len(containers))], "=")
		defer c.damaged("kill a container", host.hostID, sandbox, time.Now())
		_, err = testenv.Docker(host.engine, "kill", container)
		return err == nil
	})
}

func (c *chaos) terminateWorkflow(random *rand.Rand, _ int) {
	admin := c.behindTheDoor()
	testenv.Eventually(c.t, "a workflow is terminated", func() bool {
		if sessions, _ := c.operator.Sessions(c.ctx, false, 10); len(sessions) > 0 && random.IntN(4) == 0 {
			s := sessions[random.IntN(len(sessions))]
			defer c.damaged("terminate a session", s.Host, "session:"+s.Name+":", time.Now())
			return admin.TerminateWorkflow(c.ctx, signals.SessionID(s.Name), "", "chaos") == nil
		}
		return admin.TerminateWorkflow(c.ctx, c.victim(random), "", "chaos") == nil
	})
}

func (c *chaos) resetWorkflow(random *rand.Rand, _ int) {
	admin := c.behindTheDoor()
	testenv.Eventually(c.t, "a workflow is reset", func() bool {
		id := c.victim(random)
		points := c.resetPoints(admin, id)
		return len(points) > 0 && c.reset(admin, id, points[random.IntN(len(points))]) == nil
	})
}

// victim picks a recent block.
func (c *chaos) victim(random *rand.Rand) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	r := c.rounds[len(c.rounds)-1-random.IntN(min(len(c.rounds), chaosCallers))]
	b := r.blocks[random.IntN(len(r.blocks))]
	b.tampered.Store(true)
	return b.id
}
