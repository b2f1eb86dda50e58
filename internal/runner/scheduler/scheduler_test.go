package scheduler

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func request(id, owner string, second int) Request {
	return Request{ID: id, Owner: owner, Profile: "p", At: time.Unix(int64(second), 0)}
}

func obstacles(s *Scheduler) map[string]Obstacle {
	all := map[string]Obstacle{}
	for _, w := range s.State().Waiting {
		all[w.ID] = w.Obstacle
	}
	return all
}

func impatient(Obstacle) bool { return false }

func TestTurnsGoByTimeAndNotByWhoAsksFirst(t *testing.T) {
	s := New(2)
	s.Add(request("c", "three", 4))
	s.Add(request("a2", "one", 2))
	s.Add(request("b", "two", 3))
	s.Add(request("a1", "one", 1))
	assert.Equal(t, map[string]Obstacle{"a1": None, "a2": EarlierRequest, "b": None, "c": NoSlot}, obstacles(s))
	assert.Equal(t, 1, s.State().Short)

	require.Equal(t, None, s.Begin(t.Context(), "a1", impatient))
	assert.Equal(t, Finishing, s.Begin(t.Context(), "a1", impatient), "it is served once")
	assert.Equal(t, EarlierRequest, s.Add(request("a0", "one", 0)), "what has begun is not overtaken")
	s.Withdraw("a1")
	s.Finish("a1")
	assert.Equal(t, Finishing, obstacles(s)["a0"])
	s.Occupy("sandbox", "one")
	for _, id := range []string{"a0", "a1", "a2"} {
		s.Remove(id)
	}
	assert.Equal(t, NoSlot, obstacles(s)["c"], "a sandbox keeps its slot")
	s.Vacate("sandbox")
	assert.Equal(t, None, obstacles(s)["c"])
}

func TestAHaltHoldsItsProfilesRequestsAndNoOthers(t *testing.T) {
	s := New(1)
	s.Add(request("held", "one", 1))
	s.Add(Request{ID: "upload", Owner: "one", At: time.Unix(2, 0)})
	s.Add(Request{ID: "other", Owner: "two", Profile: "q", At: time.Unix(3, 0)})
	s.SetHalted("p", true)
	assert.Equal(t, map[string]Obstacle{"held": Halted, "upload": Halted, "other": None}, obstacles(s))
	s.SetHalted("p", false)
	assert.Equal(t, map[string]Obstacle{"held": None, "upload": EarlierRequest, "other": NoSlot}, obstacles(s))
}

func TestNoOwnerIsServedTwiceAtOnceAndNoSlotIsGivenTwice(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const limit = 3
		s, random := New(limit), rand.New(rand.NewPCG(1, 1))
		var mu sync.Mutex
		serving, last := map[string]bool{}, map[string]int{}
		var all sync.WaitGroup
		for n := range 300 {
			r, length, givesUp := request(fmt.Sprint(n), fmt.Sprint(random.IntN(7)), n), time.Duration(random.IntN(1000))*time.Millisecond, random.IntN(10) == 0
			s.Add(r)
			all.Go(func() {
				defer s.Remove(r.ID)
				patience := time.Hour
				if givesUp {
					patience = length
				}
				ctx, cancel := context.WithTimeout(t.Context(), patience)
				defer cancel()
				if s.Begin(ctx, r.ID, func(Obstacle) bool { return true }) != None {
					assert.True(t, givesUp, "%d was never served", n)
					return
				}
				mu.Lock()
				assert.True(t, !serving[r.Owner] && len(serving) < limit && last[r.Owner] <= n, "%d was served out of turn", n)
				serving[r.Owner], last[r.Owner] = true, n
				mu.Unlock()
				time.Sleep(length)
				mu.Lock()
				defer mu.Unlock()
				delete(serving, r.Owner)
			})
		}
		all.Wait()
		assert.Zero(t, s.State().Slots)
	})
}
