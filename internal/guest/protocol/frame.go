// Package protocol is what the worker and the guest say to each other over
// the guest's standard input and output. The worker asks and the guest answers.
//
// When a worker dies, frames can be cut short in both directions, and a reader of length prefixes could not find the
// next frame. So each frame is one line, with its own newlines escaped and a checksum, and a reader skips any line whose
// checksum is wrong.
package protocol

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"hash/crc32"
	"io"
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

// Encode returns the frame as a line. The line also starts with a newline, which ends any partial frame before it.
func (f Frame) Encode() ([]byte, error) {
	head, err := json.Marshal(f)
	if err != nil {
		return nil, err
	}
	raw := make([]byte, 4, 4+len(head)+1+len(f.Data))
	raw = append(raw, head...)
	raw = append(raw, 0)
	raw = append(raw, f.Data...)
	binary.BigEndian.PutUint32(raw, crc32.ChecksumIEEE(raw[4:]))
	line := append(make([]byte, 0, len(raw)+len(raw)/16+4), '\n')
	line = append(appendEscaped(line, raw), '\n')
	if len(line) > maxLine {
		return nil, errors.New("the frame is too large")
	}
	return line, nil
}

// escape comes before a newline or an escape whose lowest bit is flipped.
const escape = 0xf8

func appendEscaped(line, raw []byte) []byte {
	for piece := range bytes.SplitSeq(raw, []byte{escape}) {
		for text := range bytes.Lines(piece) {
			if line = append(line, text...); text[len(text)-1] == '\n' {
				line = append(line[:len(line)-1], escape, '\n'^1)
			}
		}
		line = append(line, escape, escape^1)
	}
	return line[:len(line)-2]
}

func unescape(line []byte) []byte {
	raw := make([]byte, 0, len(line))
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
func NewReader(r io.Reader) *Reader { return &Reader{r: bufio.NewReaderSize(r, 64<<10)} }

// Next returns the next whole frame.
func (r *Reader) Next() (Frame, error) {
	r.line = r.line[:0]
	for {
		part, err := r.r.ReadSlice('\n')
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
