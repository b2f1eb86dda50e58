package e2e

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/internal/apierror"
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
	rounds []*round
	faults map[string]int
	damage []damage
	// injected has the time and kind of each fault.
	injected []string
	// generations has the GENERATION of each profile that was reloaded, by the hash of its settings.
	generations map[string]string
}

// round is the blocks that one caller submitted together, or queued in its session.
type round struct {
	blocks []*trial
	// session is empty if they share only their batch's.
	session string
	// since is when their session was first used or, without one, when they were submitted.
	since time.Time
	// order names the file in which they note the order in which they run.
	order string
}

// trial is one block, and what was done to it.
type trial struct {
	id, mark string
	// position is among its round's, as they were submitted.
	position, exit int
	// approved and cancelled are set before the request is sent, whether or not it arrives.
	approved, cancelled bool
	// shown has the settings that came with each digest that was approved.
	shown map[string]string
	// tampered is set if its workflow was terminated or reset.
	tampered atomic.Bool
}

const (
	chaosCallers  = 6
	chaosSettings = `lease = "60s"`
)

func TestChaos(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	engine := testenv.StartEngine(t)
	w := prepareWorld(t, engine.Host, chaosSettings, "")
	w.onOwnDisk()
	w.start()
	(&chaos{world: w, hosts: []*world{w}, engines: []*testenv.Engine{engine}}).unleash()
}

func TestChaosOnACluster(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	m := newTeam(t, chaosSettings, "")
	for _, w := range m.workers {
		require.NoError(t, w.stop(syscall.SIGTERM))
		w.onOwnDisk()
		m.startWorker(w)
	}
	(&chaos{world: m.world, team: m, hosts: m.workers, engines: m.engines}).unleash()
}

func (c *chaos) unleash() {
	t, kinds := c.t, c.faultKinds()
	c.faults, c.generations = map[string]int{}, map[string]string{}
	seed, faults := uint64(1), len(kinds)
	if testenv.Long() {
		seed, faults = uint64(time.Now().Unix()), 500
	}
	if given, err := strconv.ParseUint(os.Getenv("SEED"), 10, 64); err == nil {
		seed = given
	}
	if given, err := strconv.Atoi(os.Getenv("FAULTS")); err == nil {
		faults = given
	}
	t.Logf("SEED=%d", seed)
	var callers sync.WaitGroup
	defer callers.Wait()
	defer c.stopped.Store(true)
	for n := range chaosCallers {
		callers.Go(func() { c.call(rand.New(rand.NewPCG(seed, uint64(n+1))), n) })
	}
	finished, finish := context.WithCancel(c.ctx)
	var operator sync.WaitGroup
	defer operator.Wait()
	defer finish()
	operator.Go(func() { c.resumeWheneverPossible(finished) })
	random := rand.New(rand.NewPCG(seed, 0))
	for n := range faults {
		before := c.submitted.Load()
		testenv.Eventually(t, "more blocks are submitted", func() bool { return c.submitted.Load() >= max(before+1, 4*int64(n+1)) })
		time.Sleep(time.Duration(random.IntN(400)) * time.Millisecond) // the random moment
		// Each kind in turn at first, so that even a short run has them all.
		kind := kinds[n%len(kinds)]
		if n >= len(kinds) {
			kind = kinds[random.IntN(len(kinds))]
		}
		c.faults[kind.name]++
		c.injected = append(c.injected, time.Now().UTC().Format(time.RFC3339Nano)+" "+kind.name)
		kind.inject(random, random.IntN(len(c.hosts)))
		if n%50 == 49 {
			t.Logf("%d faults, %d blocks", n+1, c.submitted.Load())
		}
	}
	c.stopped.Store(true)
	callers.Wait()
	c.audit()
}

// persist repeats a call for as long as the server is away.
func (c *chaos) persist(call func() error) (err error) {
	for deadline := time.Now().Add(testenv.Patience); time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
		if err = call(); err == nil || !apierror.IsTransient(err) {
			break
		}
	}
	return err
}

// call plays one agent, with its overseer and its operator. The first two callers use no session of their own.
func (c *chaos) call(random *rand.Rand, caller int) {
	session, since := "", time.Time{}
	for n := 0; !c.stopped.Load() && !c.t.Failed(); n++ {
		r := &round{order: fmt.Sprintf("%d-%d.order", caller, n)}
		if session == "" {
			since = time.Now()
		}
		if session == "" && caller > 1 {
			session = fmt.Sprintf("s%d-%d", caller, n)
		}
		r.since, r.session = since, session
		ctx, cancel := context.WithTimeout(c.ctx, 3*testenv.Patience)
		sessionEnded := c.play(ctx, random, r, session)
		if (sessionEnded || n%10 == 9) && session != "" {
			_, _ = c.orchestrator.CloseSession(ctx, session)
			session = ""
		}
		cancel()
	}
}

// play submits up to three blocks, as a batch or one by one, decides them all, and waits for them. It reports whether their session has ended.
func (c *chaos) play(ctx context.Context, random *rand.Rand, r *round, session string) (sessionEnded bool) {
	var scripts []string
	for i := range 1 + random.IntN(3) {
		b := &trial{mark: fmt.Sprintf("%s.%d", r.order, i), position: i, exit: random.IntN(5) / 4 * 7, shown: map[string]string{}}
		r.blocks = append(r.blocks, b)
		// It notes which blocks' changes it finds in the workspace, and then adds its own.
		files := fmt.Sprintf("echo $GENERATION > /marks/%[1]s.new; mv /marks/%[1]s.new /marks/%[1]s.generation; touch log; cp log /marks/%[1]s.new; mv /marks/%[1]s.new /marks/%[1]s.found; echo %[1]s >> log\n", b.mark)
		scripts = append(scripts, fmt.Sprintf("%s%secho %d >> /marks/%s\nsleep 0.%d\necho %s\n%sexit %d", mark(b.mark), files, i, r.order, random.IntN(8), b.mark, mark(b.mark+".end"), b.exit))
	}
	size := 1
	if session == "" || random.IntN(3) == 0 {
		size = len(scripts)
	}
	var submitted []signals.Block
	for scripts := range slices.Chunk(scripts, size) {
		request := batch(scripts...)
		request.Key, request.Session = r.blocks[len(submitted)].mark, session
		var blocks []signals.Block
		err := c.persist(func() (err error) {
			blocks, err = c.orchestrator.Submit(ctx, request)
			return err
		})
		if !assert.NoError(c.t, err, "submit %s", request.Key) {
			return false
		}
		submitted = append(submitted, blocks...)
	}
	for i, b := range r.blocks {
		choice := random.IntN(15)
		b.id, b.approved, b.cancelled = submitted[i].ID, choice > 0 && submitted[i].Status == signals.Pending, choice == 1
	}
	c.mu.Lock()
	c.rounds = append(c.rounds, r)
	c.mu.Unlock()
	for i, b := range r.blocks {
		if b.approved {
			c.approveAsShown(ctx, b, submitted[i])
			c.submitted.Add(1)
		} else {
			_ = c.persist(func() error { return c.overseer.Deny(ctx, b.id, "") })
		}
		if b.cancelled {
			_ = c.persist(func() error { return c.orchestrator.Cancel(ctx, b.id) })
		}
	}
	for _, b := range r.blocks {
		ended, err := c.await(ctx, b)
		assert.NoError(c.t, err, "%s is stuck", b.id)
		switch ended.Cause {
		case signals.CauseSessionClosed:
			sessionEnded = true
		case signals.CauseBackendUnavailable, signals.CauseProfileHalted:
			c.awaitEngine()
			_ = c.operator.Resume(ctx, signals.HaltProfile, signals.DefaultProfile)
		}
	}
	return sessionEnded
}

func (c *chaos) approveAsShown(ctx context.Context, b *trial, shown signals.Block) {
	b.shown[shown.Digest] = shown.Sandbox.Settings
	_ = c.persist(func() error { return c.overseer.Approve(ctx, b.id, signals.Decision{Digest: shown.Digest}) })
}

// resumeWheneverPossible plays an operator who watches the halts, since a caller whose block is held hears nothing.
func (c *chaos) resumeWheneverPossible(ctx context.Context) {
	for ticks := time.Tick(time.Second); ctx.Err() == nil; <-ticks {
		if halts, _ := c.operator.Halts(ctx); len(halts) > 0 {
			c.awaitEngine()
			_ = c.operator.Resume(ctx, signals.HaltProfile, signals.DefaultProfile)
		}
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
// One to which a reload has given a digest is approved again.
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
		} else if b.approved && now.Status == signals.Pending && (b.shown[now.Digest] == "" || len(b.shown) > 1) {
			c.approveAsShown(ctx, b, now)
		}
	}
}
