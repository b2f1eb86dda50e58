package e2e

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/internal/client"
	"github.com/countersign/countersign/internal/testing/testenv"
	"github.com/countersign/countersign/signals"
)

// chaos is a run of the crash suite. The seed fixes what is chosen. The timing is the machine's.
type chaos struct {
	*world
	// team is nil for a server alone. Each of hosts has the engine at the same index.
	team    *team
	hosts   []*world
	engines []*testenv.Engine
	stopped atomic.Bool
	// submitted paces the faults, so that they fall among blocks however fast the machine is.
	submitted atomic.Int64

	mu     sync.Mutex
	blocks []*trial
	faults map[string]int
}

// trial is one block, and what was done to it.
type trial struct {
	id, mark string
	exit     int
	// approved is set before an approval is sent, whether or not it arrives.
	approved bool
	// tampered is set if its workflow was terminated or reset.
	tampered atomic.Bool
}

const chaosCallers = 6

func TestChaos(t *testing.T) {
	engine := testenv.StartEngine(t)
	w := prepareWorld(t, engine.Host, `lease = "60s"`, "")
	w.start()
	(&chaos{world: w, hosts: []*world{w}, engines: []*testenv.Engine{engine}}).unleash()
}

func TestChaosOnACluster(t *testing.T) {
	m := newTeam(t, `lease = "60s"`)
	(&chaos{world: m.world, team: m, hosts: m.workers, engines: m.engines}).unleash()
}

func (c *chaos) unleash() {
	t := c.t
	c.faults = map[string]int{}
	seed, faults, blocks := uint64(1), 8, int64(50)
	if testenv.Long() {
		seed, faults, blocks = uint64(time.Now().Unix()), 200, 1000
	}
	if given, err := strconv.ParseUint(os.Getenv("SEED"), 10, 64); err == nil {
		seed = given
	}
	t.Logf("SEED=%d", seed)
	var callers sync.WaitGroup
	defer callers.Wait()
	defer c.stopped.Store(true)
	for n := range chaosCallers {
		callers.Go(func() { c.call(rand.New(rand.NewPCG(seed, uint64(n+1))), n) })
	}
	random := rand.New(rand.NewPCG(seed, 0))
	for n := range faults {
		testenv.Eventually(t, "more blocks are submitted", func() bool { return c.submitted.Load() >= blocks*int64(n+1)/int64(faults) })
		time.Sleep(time.Duration(random.IntN(400)) * time.Millisecond) // the random moment
		c.fault(random, n)
	}
	c.stopped.Store(true)
	callers.Wait()
	c.audit()
}

// fault takes each kind in turn at first, so that even a short run has them all.
func (c *chaos) fault(random *rand.Rand, n int) {
	kinds := []string{"kill serve", "kill a container", "terminate a workflow", "reset a workflow", "restart the engine"}
	odds := []int{0, 0, 0, 1, 1, 1, 2, 2, 3, 3, 3, 4}
	if c.team != nil {
		kinds, odds = append(kinds, "kill a worker", "kill Temporal", "kill PostgreSQL"), append(odds, 5, 5, 5, 5, 6, 6, 7, 7)
	}
	kind := kinds[n%len(kinds)]
	if n >= len(kinds) {
		kind = kinds[odds[random.IntN(len(odds))]]
	}
	at := random.IntN(len(c.hosts))
	host := c.hosts[at]
	c.faults[kind]++
	ctx, cancel := context.WithTimeout(c.ctx, testenv.Patience)
	defer cancel()
	// A fault is tried until it lands, since its victim may end first.
	lands := func(try func() bool) { testenv.Eventually(c.t, kind+" lands", try) }
	switch kind {
	case "kill serve":
		c.crash()
		c.start()
	case "restart the engine":
		c.engines[at].Stop()
		c.engines[at].Start()
	case "kill a worker":
		host.crash()
		c.team.startWorker(host)
	case "kill Temporal":
		c.temporal.crash()
		c.temporal.start()
		c.awaitReady()
	case "kill PostgreSQL":
		c.temporal.postgres.Crash()
		c.temporal.postgres.Start()
		c.awaitReady()
	case "kill a container":
		lands(func() bool {
			ids := host.containers()
			if len(ids) == 0 {
				return false
			}
			_, err := testenv.Docker(host.engine, "kill", ids[random.IntN(len(ids))])
			return err == nil
		})
	case "terminate a workflow":
		admin := c.behindTheDoor()
		lands(func() bool {
			if sessions, _ := c.operator.Sessions(ctx, false, 10); len(sessions) > 0 && random.IntN(4) == 0 {
				return admin.TerminateWorkflow(ctx, signals.SessionID(sessions[random.IntN(len(sessions))].Name), "", "chaos") == nil
			}
			return admin.TerminateWorkflow(ctx, c.victim(random), "", "chaos") == nil
		})
	case "reset a workflow":
		admin := c.behindTheDoor()
		lands(func() bool {
			id := c.victim(random)
			points := c.resetPoints(admin, id)
			return len(points) > 0 && c.reset(admin, id, points[random.IntN(len(points))]) == nil
		})
	}
}

// awaitReady waits until the cluster is back, since a server or a worker does not start without it.
func (c *chaos) awaitReady() {
	before := c.submitted.Load()
	testenv.Eventually(c.t, "the cluster takes blocks again", func() bool { return c.submitted.Load() > before+chaosCallers })
}

// victim picks a recent block.
func (c *chaos) victim(random *rand.Rand) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	b := c.blocks[len(c.blocks)-1-random.IntN(min(len(c.blocks), chaosCallers))]
	b.tampered.Store(true)
	return b.id
}

// persist repeats a call for as long as the server is away.
func (c *chaos) persist(call func() error) (err error) {
	for deadline := time.Now().Add(testenv.Patience); time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
		if err = call(); err == nil || !client.IsTransient(err) {
			break
		}
	}
	return err
}

// call plays one agent, with its overseer and its operator.
func (c *chaos) call(random *rand.Rand, caller int) {
	for n, generation := 0, 0; !c.stopped.Load(); n++ {
		ctx, cancel := context.WithTimeout(c.ctx, 2*testenv.Patience)
		b := &trial{mark: fmt.Sprintf("%d-%d", caller, n), exit: random.IntN(2) * 7}
		request := one("sh", mark(b.mark)+fmt.Sprintf("sleep 0.%d\necho %s\n%sexit %d", random.IntN(6), b.mark, mark(b.mark+".end"), b.exit), "")
		if request.Key = b.mark; caller > 1 {
			request.Session = fmt.Sprintf("s%d-%d", caller, generation)
		}
		var submitted []signals.Block
		err := c.persist(func() (err error) {
			submitted, err = c.orchestrator.Submit(ctx, request)
			return err
		})
		if !assert.NoError(c.t, err, "submit %s", b.mark) {
			cancel()
			return
		}
		b.id = submitted[0].ID
		choice := random.IntN(10)
		b.approved = choice > 0 && submitted[0].Status == signals.Pending
		c.mu.Lock()
		c.blocks = append(c.blocks, b)
		c.mu.Unlock()
		if submitted[0].Status == signals.Pending {
			c.submitted.Add(1)
		}

		if b.approved {
			_ = c.persist(func() error { return c.overseer.Approve(ctx, b.id, signals.Decision{Digest: submitted[0].Digest}) })
		} else {
			_ = c.persist(func() error { return c.overseer.Deny(ctx, b.id, "") })
		}
		if choice == 1 {
			_ = c.persist(func() error { return c.orchestrator.Cancel(ctx, b.id) })
		}
		ended, err := c.await(ctx, b)
		assert.NoError(c.t, err, "%s is stuck", b.id)
		switch ended.Cause {
		case signals.CauseSandboxLost, signals.CauseSessionClosed:
			_, _ = c.orchestrator.CloseSession(ctx, request.Session)
			generation++
		case signals.CauseBackendUnavailable, signals.CauseProfileHalted:
			c.awaitEngine()
			_ = c.operator.Resume(ctx, signals.HaltProfile, signals.DefaultProfile)
		}
		cancel()
	}
}

func (c *chaos) awaitEngine() {
	for deadline := time.Now().Add(testenv.Patience); time.Now().Before(deadline); time.Sleep(200 * time.Millisecond) {
		if !slices.ContainsFunc(c.hosts, func(w *world) bool {
			_, err := testenv.Docker(w.engine, "version")
			return err != nil
		}) {
			return
		}
	}
}

// await waits for a block. A reset can leave one waiting for a decision that it can never get, so that one is denied.
func (c *chaos) await(ctx context.Context, b *trial) (signals.Block, error) {
	for {
		brief, cancel := context.WithTimeout(ctx, time.Second)
		ended, err := c.overseer.Wait(brief, b.id)
		cancel()
		if err == nil || brief.Err() != context.DeadlineExceeded || ctx.Err() != nil { //nolint:errorlint // a context's error is not wrapped
			return ended, err
		}
		if now, _ := c.overseer.Get(ctx, b.id); b.tampered.Load() && now.Status == signals.Pending {
			_ = c.overseer.Deny(ctx, b.id, "it was reset")
		}
	}
}

// audit holds each block's status against the marks that it left.
func (c *chaos) audit() {
	t := c.t
	ctx, cancel := context.WithTimeout(c.ctx, 10*testenv.Patience)
	defer cancel()
	ended := make([]signals.Block, len(c.blocks))
	for i, b := range c.blocks {
		var err error
		ended[i], err = c.await(ctx, b)
		require.NoError(t, err, "%s is stuck", b.id)
	}
	testenv.Eventually(t, "every session is closed", func() bool {
		sessions, err := c.operator.Sessions(ctx, false, 1000)
		for _, s := range sessions {
			_, _ = c.operator.CloseSession(ctx, s.Name)
		}
		return err == nil && len(sessions) == 0
	})
	for _, host := range c.hosts {
		host.awaitNoContainers()
		volumes, err := testenv.Docker(host.engine, "volume", "ls", "--quiet")
		require.NoError(t, err)
		for _, volume := range strings.Fields(volumes) {
			assert.True(t, strings.HasPrefix(volume, "countersign-guest-"), "the volume %s is left", volume)
		}
	}

	statuses := map[signals.Status]int{}
	for i, b := range c.blocks {
		got, runs := ended[i], c.runs(b.mark)
		statuses[got.Status]++
		about := fmt.Sprintf("%s (%s): %s, ran %s: %s", b.id, b.mark, got.Status, got.Ran, got.Reason)
		assert.LessOrEqual(t, runs, 1, "ran twice: %s", about)
		assert.False(t, runs > 0 && !b.approved, "ran unapproved: %s", about)
		assert.False(t, runs > 0 && got.Ran == signals.RanNo, "ran, and says that it did not: %s", about)
		if got.Status == signals.Succeeded || got.Status == signals.Failed {
			assert.Equal(t, []any{1, 1, b.exit, b.mark + "\n"}, []any{runs, c.runs(b.mark + ".end"), *got.ExitCode, got.Stdout}, about)
		}
	}
	assert.Greater(t, statuses[signals.Succeeded]+statuses[signals.Failed], len(c.blocks)/4, "too few blocks got through for the run to show anything")
	t.Logf("faults: %v", c.faults)
	t.Logf("%d blocks: %v; %.1f%% unknown", len(c.blocks), statuses, 100*float64(statuses[signals.Unknown])/float64(len(c.blocks)))
}
