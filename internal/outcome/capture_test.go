package outcome

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// placed is one byte of output, with where it came from.
type placed struct {
	offset int64
	stream int
	value  byte
}

// model keeps every byte.
type model struct {
	streams [2][]byte
	all     []placed
}

func (m *model) write(stream int, data []byte) {
	for i, value := range data {
		m.all = append(m.all, placed{int64(len(m.streams[stream]) + i), stream, value})
	}
	m.streams[stream] = append(m.streams[stream], data...)
}

func (m *model) check(t *testing.T, o Output, from [2]int64) {
	t.Helper()
	for i, whole := range m.streams {
		kept := whole
		if len(whole) > 2*Keep {
			kept = slices.Concat(whole[:Keep], whole[len(whole)-Keep:])
		}
		require.True(t, bytes.Equal(kept, o.Streams[i].Data), "stream %d's head and tail", i)
		require.EqualValues(t, len(whole)-len(kept), o.Streams[i].Dropped)
		require.Equal(t, fmt.Sprintf("%x", sha256.Sum256(whole)), o.Streams[i].SHA256)
	}
	var want, got []placed
	for _, p := range m.all {
		if p.offset >= from[p.stream] && (p.offset < Keep || p.offset >= int64(len(m.streams[p.stream])-Keep)) {
			want = append(want, p)
		}
	}
	for _, c := range o.Chunks(from) {
		for i, value := range c.Data {
			got = append(got, placed{c.Offset + int64(i), c.Stream, value})
		}
	}
	require.True(t, slices.Equal(want, got), "chunks from %v", from)
}

func TestCaptureMatchesAModelThatKeepsEverything(t *testing.T) {
	sizes := []int{0, 1, 2, 100, Keep / 3, Keep - 1, Keep, Keep + 1, 2 * Keep, 3*Keep + 7}
	for seed := range byte(30) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			source := rand.NewChaCha8([32]byte{seed})
			random := rand.New(source)
			var c Capture
			var m model
			for range random.IntN(10) {
				stream, data := random.IntN(2), make([]byte, sizes[random.IntN(len(sizes))])
				_, _ = source.Read(data)
				c.Write(stream, data)
				m.write(stream, data)
				c.Output() // looking changes nothing
			}
			m.check(t, c.Output(), [2]int64{})
			m.check(t, c.Output(), [2]int64{random.Int64N(int64(len(m.streams[0]) + 2)), random.Int64N(int64(len(m.streams[1]) + 2))})
		})
	}
}

func TestCaptureStaysSmallWhenStreamsAlternate(t *testing.T) {
	var c Capture
	var m model
	for i := range 11 * Keep {
		data := []byte{byte(i / 3)}
		c.Write(i%2, data)
		m.write(i%2, data)
	}
	m.check(t, c.Output(), [2]int64{})
	require.LessOrEqual(t, len(c.segments), 5*Keep)
	require.LessOrEqual(t, len(c.streams[Stdout].tail), 4*Keep)
}

func TestText(t *testing.T) {
	var c Capture
	c.Write(Stderr, []byte("a\xffb"))
	c.Write(Stdout, []byte("Ж\xe9"))
	c.Write(Stdout, []byte("\x9b\xaa"))
	c.Write(Stderr, []byte("!"))
	stdout, stderr, both := c.Output().Text()
	require.Equal(t, []string{"Ж雪", "a\ufffdb!", "a\ufffdbЖ雪!"}, []string{stdout, stderr, both})
}

func TestTextKeepsACharacterThatTheOtherStreamInterrupts(t *testing.T) {
	var c Capture
	for _, b := range []byte("a雪") {
		c.Write(Stdout, []byte{b})
		c.Write(Stderr, []byte("!"))
	}
	c.Write(Stdout, []byte("\xe9"))
	stdout, _, both := c.Output().Text()
	require.Equal(t, "a雪\ufffd", stdout)
	require.Equal(t, "a!!!雪!\ufffd", both)
}

func TestTextMarksTheGap(t *testing.T) {
	var c Capture
	c.Write(Stdout, []byte(strings.Repeat("x", 3*Keep)+"END"))
	stdout, _, both := c.Output().Text()
	require.Equal(t, strings.Repeat("x", Keep)+Gap(Keep+3)+strings.Repeat("x", Keep-3)+"END", stdout)
	require.Equal(t, stdout, both)
}

func TestChunksSurviveADamagedOrder(t *testing.T) {
	for _, order := range []string{"", "\xff", "\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01", "\x00\x00\x7f\x7f\x7f"} {
		o := Output{Streams: [2]Stream{{Data: []byte("out")}, {Data: []byte("err")}}, Order: []byte(order)}
		require.Equal(t, []Chunk{{Stdout, 0, []byte("out")}, {Stderr, 0, []byte("err")}}, o.Chunks([2]int64{}))
	}
}
