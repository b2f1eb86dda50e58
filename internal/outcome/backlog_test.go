package outcome

import (
	"bytes"
	"math"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestABacklogGivesEveryByteToAHostThatComesAndGoes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const limit, memory = 30<<20 + 7, 8 << 20
		random := rand.New(rand.NewPCG(1, 2))
		stream := make([]byte, limit+1000)
		_, _ = rand.NewChaCha8([32]byte{}).Read(stream)
		b := NewBacklog(limit, memory)
		var written atomic.Int64
		go func() {
			defer b.End()
			for data := range slices.Chunk(stream, 100_003) {
				_, _ = b.Write(data)
				written.Add(int64(len(data)))
			}
		}()
		var stored []byte
		for from := int64(0); ; {
			offset, data := b.Next(t.Context(), from)
			require.LessOrEqual(t, offset, int64(len(stored)))
			if len(data) == 0 {
				break
			}
			stored = append(stored[:offset], data[:1+random.IntN(len(data))]...)
			from = int64(len(stored))
			if random.IntN(10) == 0 { // the host restarts, and no longer knows how far it got
				time.Sleep(time.Minute)
				from = 0
			}
			if synctest.Wait(); written.Load() < limit {
				assert.Less(t, written.Load()-offset, int64(memory+200_000))
			}
		}
		assert.True(t, bytes.Equal(stream[:limit], stored))
	})
}

func TestABacklogHoldsUpItsWriterOnlyWhileThatHelps(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := NewBacklog(1<<30, 16<<20)
		var written atomic.Int64
		go func() {
			defer b.End()
			for range 64 {
				_, _ = b.Write(make([]byte, 1<<20))
				written.Add(1)
			}
		}()
		synctest.Wait()
		assert.EqualValues(t, 4, written.Load(), "the host may be about to read")
		time.Sleep(time.Minute)
		assert.EqualValues(t, 16, written.Load(), "the host is away")
		_, data := b.Next(t.Context(), math.MaxInt64)
		assert.Empty(t, data)
		assert.EqualValues(t, 64, written.Load(), "the host wants no more")
	})
}
