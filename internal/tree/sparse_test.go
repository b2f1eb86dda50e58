package tree

import (
	"bytes"
	"cmp"
	"io"
	"math/rand/v2"
	"os"
	"slices"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestASparseCopyHasTheSameBytes(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 100 {
		var data []byte
		for range random.IntN(6) {
			data = append(data, bytes.Repeat([]byte{byte(random.IntN(2))}, random.IntN(5)*block+random.IntN(2)*random.IntN(100))...)
		}
		wantHoles := 0
		for piece := range slices.Chunk(data, block) {
			if bytes.Equal(piece, zeroBlock[:]) {
				wantHoles += block
			}
		}
		f, err := os.CreateTemp(t.TempDir(), "")
		require.NoError(t, err)
		size, holes, err := CopySparse(f, iotest.HalfReader(bytes.NewReader(data)), make([]byte, 3*block))
		require.NoError(t, cmp.Or(err, f.Close()))
		copied, err := os.ReadFile(f.Name())
		require.NoError(t, err)
		require.True(t, bytes.Equal(data, copied))
		assert.Equal(t, []int64{int64(len(data)), int64(wantHoles)}, []int64{size, holes})
	}
	_, _, err := CopySparse(nil, iotest.ErrReader(io.ErrUnexpectedEOF), NewBuffer())
	assert.ErrorIs(t, err, io.ErrUnexpectedEOF, "a transfer that breaks off is not a short file")
}
