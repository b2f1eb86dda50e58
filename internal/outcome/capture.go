package outcome

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"hash"
	"slices"
	"sync"
)

// Capture keeps the start and end of two streams in bounded memory.
// The zero value is ready, and safe for concurrent use.
type Capture struct {
	mu      sync.Mutex
	streams [2]captured
	// segments records which stream each stretch of output came from.
	segments []segment
}

type captured struct {
	head, tail []byte
	total      int64
	hash       hash.Hash
}

type segment struct {
	stream     int
	start, end int64
}

// kept counts the bytes of a segment that lie in its stream's head or tail.
func (c *Capture) kept(t segment) int64 {
	tailStart := max(c.streams[t.stream].total-Keep, Keep)
	return max(min(t.end, Keep)-t.start, 0) + max(t.end-max(t.start, tailStart), 0)
}

// Write adds data to a stream.
func (c *Capture) Write(stream int, data []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := &c.streams[stream]
	if s.hash == nil {
		s.hash = sha256.New()
	}
	s.hash.Write(data)

	if last := len(c.segments) - 1; last < 0 || c.segments[last].stream != stream {
		c.segments = append(c.segments, segment{stream, s.total, s.total})
	}
	s.total += int64(len(data))
	c.segments[len(c.segments)-1].end = s.total
	// At most 4*Keep segments hold a kept byte.
	if len(c.segments) > 5*Keep {
		c.segments = slices.DeleteFunc(c.segments, func(t segment) bool { return c.kept(t) == 0 })
	}

	n := min(Keep-len(s.head), len(data))
	s.head = append(s.head, data[:n]...)
	s.tail = append(s.tail, data[n:]...)
	if len(s.tail) > 4*Keep {
		s.tail = append(s.tail[:0], s.tail[len(s.tail)-Keep:]...)
	}
}

// Output returns what has been kept so far.
func (c *Capture) Output() Output {
	c.mu.Lock()
	defer c.mu.Unlock()
	var o Output
	for i, s := range c.streams {
		data := slices.Concat(s.head, s.tail[max(len(s.tail)-Keep, 0):])
		o.Streams[i] = Stream{Data: data, Dropped: s.total - int64(len(data))}
		if s.hash == nil {
			s.hash = sha256.New()
		}
		o.Streams[i].SHA256 = hex.EncodeToString(s.hash.Sum(nil))
	}
	stream, length := Stdout, int64(0)
	for _, t := range c.segments {
		n := c.kept(t)
		if n > 0 && t.stream != stream {
			o.Order = binary.AppendUvarint(o.Order, uint64(length))
			stream, length = t.stream, 0
		}
		length += n
	}
	if length > 0 {
		o.Order = binary.AppendUvarint(o.Order, uint64(length))
	}
	return o
}
