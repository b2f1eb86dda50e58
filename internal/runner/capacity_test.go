package runner

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestSlotsAreGivenInTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCapacity(1)
		first, err := c.take(t.Context(), "a")
		require.NoError(t, err)
		leaves, cancels := make(chan func(), 4), map[string]func(){}
		for _, key := range []string{"b", "gone", "c", "b"} {
			ctx, cancel := context.WithCancel(t.Context())
			cancels[key] = cancel
			go func() {
				if leave, err := c.take(ctx, key); err == nil {
					leaves <- leave
				}
			}()
			synctest.Wait()
		}
		again, err := c.take(t.Context(), "a")
		require.NoError(t, err, "a slot's own key never waits")
		cancels["gone"]()

		step := func(leave func(), slots map[string]int) {
			t.Helper()
			synctest.Wait()
			leave()
			leave()
			synctest.Wait()
			assert.Equal(t, slots, c.slots)
		}
		step(first, map[string]int{"a": 1})
		step(again, map[string]int{"b": 2})
		step(<-leaves, map[string]int{"b": 1})
		step(<-leaves, map[string]int{"c": 1})
		step(<-leaves, map[string]int{})
		assert.Empty(t, c.queue)
	})
}
