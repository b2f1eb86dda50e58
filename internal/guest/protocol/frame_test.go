package protocol

import (
	"bytes"
	"encoding/json"
	"io"
	"slices"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/require"
)

func encode(t testing.TB, f Frame) []byte {
	t.Helper()
	line, err := f.Encode()
	require.NoError(t, err)
	return line
}

func readAll(t testing.TB, stream io.Reader) []Frame {
	t.Helper()
	var frames []Frame
	for r := NewReader(stream); ; {
		f, err := r.Next()
		if err != nil {
			require.ErrorIs(t, err, io.EOF)
			return frames
		}
		frames = append(frames, f)
	}
}

var (
	first  = Frame{ID: 1, Op: OpStart, Body: json.RawMessage(`{"block":"a"}`), Data: []byte("a\x00\n\xff")}
	second = Frame{ID: 2, Error: &Error{Kind: NotFound, Message: "no\x00ne"}, Data: []byte("b")}
)

func TestFramesSurviveTheTrip(t *testing.T) {
	frames := []Frame{first, {ID: 3, Op: OpWrite, Data: bytes.Repeat([]byte{separator}, MaxData)}, second}
	var stream []byte
	for _, f := range frames {
		stream = append(stream, encode(t, f)...)
	}
	require.Equal(t, frames, readAll(t, iotest.HalfReader(bytes.NewReader(stream))))
}

func TestEscapedFramesSurviveTheTripAndATear(t *testing.T) {
	for _, data := range [][]byte{{separator}, {escape}, {escape, escape, separator, escape ^ 1, separator ^ 1, 0}, bytes.Repeat([]byte{separator}, MaxData)} {
		line := encode(t, Frame{ID: 3, Data: data})
		require.Equal(t, []Frame{{ID: 3, Data: data}}, readAll(t, bytes.NewReader(slices.Concat(line[:len(line)-2], line))))
	}
}

func TestReaderSkipsATornFrame(t *testing.T) {
	torn, whole := encode(t, first), encode(t, second)
	for cut := 2; cut < len(torn)-1; cut++ {
		require.Equal(t, []Frame{second}, readAll(t, bytes.NewReader(slices.Concat(torn[:cut], whole))), "end lost at %d", cut)
		require.Equal(t, []Frame{second}, readAll(t, bytes.NewReader(slices.Concat(torn[cut:], whole))), "start lost at %d", cut)
	}
}

func TestReaderSkipsAChangedFrame(t *testing.T) {
	line := encode(t, first)
	line[len(line)-8] ^= 1
	require.Empty(t, readAll(t, bytes.NewReader(line)))
}

func TestOversizedLines(t *testing.T) {
	_, err := Frame{Data: make([]byte, maxLine)}.Encode()
	require.ErrorContains(t, err, "too large")

	r := NewReader(bytes.NewReader(append(bytes.Repeat([]byte("A"), 2*maxLine), encode(t, second)...)))
	f, err := r.Next()
	require.NoError(t, err)
	require.Equal(t, second, f)
	require.Less(t, cap(r.line), 2*maxLine)
}

func FuzzReader(f *testing.F) {
	line := encode(f, first)
	f.Add(line, []byte("data"))
	f.Add(line[:20], []byte{0, separator})
	f.Add([]byte("\r\n====\nAAAA"), []byte{})
	f.Fuzz(func(t *testing.T, noise, data []byte) {
		frames := readAll(t, bytes.NewReader(slices.Concat(noise, encode(t, Frame{ID: 7, Data: data}))))
		require.NotEmpty(t, frames)
		last := frames[len(frames)-1]
		require.Equal(t, uint64(7), last.ID)
		require.Equal(t, string(data), string(last.Data))
	})
}
