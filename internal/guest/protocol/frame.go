// Package protocol is what the worker and the guest say to each other over
// the guest's standard input and output. The worker asks and the guest answers.
//
// When a worker dies, frames can be cut short in both directions, and a reader of length prefixes could not find the
// next frame. So each frame ends with a separator, which is escaped inside it, and has a checksum. A reader skips whatever
// has the wrong checksum.
package protocol

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"hash/crc32"
	"io"
	"slices"
)

// MaxData is the most raw data in one frame.
const MaxData = 256 << 10

const maxLine = 8 << 20

// Frame is a request, or the answer to the request with the same ID.
type Frame struct {
	ID    uint64          `json:"id"`
	Op    string          `json:"op,omitempty"`
	Error *Error          `json:"error,omitempty"`
	Body  json.RawMessage `json:"body,omitempty"`
	Data  []byte          `json:"-"`
}

// Neither byte occurs in UTF-8, so text passes at the speed of a copy. An escape comes before either one with its lowest bit flipped.
const (
	separator = 0xfa
	escape    = 0xf8
)

// Encode returns the frame's bytes. They also start with a separator, which ends any partial frame before them.
func (f Frame) Encode() ([]byte, error) { return f.EncodeIn(nil) }

// EncodeIn is Encode into a buffer that is no longer needed.
func (f Frame) EncodeIn(buffer []byte) ([]byte, error) {
	head, err := json.Marshal(f)
	if err != nil {
		return nil, err
	}
	head = append(head, 0)
	checksum := binary.BigEndian.AppendUint32(nil, crc32.Update(crc32.ChecksumIEEE(head), crc32.IEEETable, f.Data))
	line := append(slices.Grow(buffer[:0], len(head)+len(f.Data)+len(f.Data)/64+16), separator)
	line = append(appendEscaped(appendEscaped(appendEscaped(line, checksum), head), f.Data), separator)
	if len(line) > maxLine {
		return nil, errors.New("the frame is too large")
	}
	return line, nil
}

func appendEscaped(line, raw []byte) []byte {
	for piece := range bytes.SplitSeq(raw, []byte{escape}) {
		for part := range bytes.SplitSeq(piece, []byte{separator}) {
			line = append(append(line, part...), escape, separator^1)
		}
		line[len(line)-1] = escape ^ 1
	}
	return line[:len(line)-2]
}

// unescape works in place.
func unescape(line []byte) []byte {
	raw := line[:0]
	for {
		at := bytes.IndexByte(line, escape)
		if at < 0 {
			return append(raw, line...)
		} else if at == len(line)-1 {
			return nil // the line is torn
		}
		raw, line = append(append(raw, line[:at]...), line[at+1]^1), line[at+2:]
	}
}

func decode(line []byte) (f Frame, ok bool) {
	raw := unescape(line)
	if len(raw) < 4 || binary.BigEndian.Uint32(raw) != crc32.ChecksumIEEE(raw[4:]) {
		return Frame{}, false
	}
	head, data, found := bytes.Cut(raw[4:], []byte{0})
	if !found || json.Unmarshal(head, &f) != nil {
		return Frame{}, false
	}
	f.Data = data
	return f, true
}

// Reader reads frames.
type Reader struct {
	r    *bufio.Reader
	line []byte
}

// NewReader returns a Reader of r.
func NewReader(r io.Reader) *Reader { return &Reader{r: bufio.NewReaderSize(r, 256<<10)} }

// Next returns the next whole frame.
func (r *Reader) Next() (Frame, error) {
	f, err := r.Borrow()
	f.Data = bytes.Clone(f.Data)
	return f, err
}

// Borrow is Next, but the frame's data is valid only until the next call.
func (r *Reader) Borrow() (Frame, error) {
	r.line = r.line[:0]
	for {
		part, err := r.r.ReadSlice(separator)
		if len(r.line) < maxLine {
			r.line = append(r.line, part...)
		}
		if errors.Is(err, bufio.ErrBufferFull) {
			continue
		}
		if err != nil {
			return Frame{}, err
		}
		if f, ok := decode(r.line[:len(r.line)-1]); ok {
			return f, nil
		}
		r.line = r.line[:0]
	}
}
