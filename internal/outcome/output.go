package outcome

import (
	"encoding/binary"
	"strconv"
	"strings"
	"unicode/utf8"
)

// Keep is how many bytes are kept of each stream's start, and of its end.
const Keep = 64 << 10

// The indexes of the two streams.
const (
	Stdout = 0
	Stderr = 1
)

// Stream is what was kept of one stream.
type Stream struct {
	// Data is the whole stream or, if bytes were dropped, its first Keep bytes and then its last.
	Data    []byte `json:"data,omitempty"`
	Dropped int64  `json:"dropped,omitempty"`
	// SHA256 covers the whole stream, dropped bytes included.
	SHA256 string `json:"sha256,omitempty"`
	// Stored is set by the host if bytes were dropped, and it has stored the stream or the start of it.
	Stored *File `json:"stored,omitempty"`
}

// StreamNames are the names of the two streams, by their indexes.
var StreamNames = [2]string{"stdout", "stderr"}

// Size is the length of the whole stream.
func (s Stream) Size() int64 { return int64(len(s.Data)) + s.Dropped }

// StoredWhole reports whether the host has stored all of a stream from which bytes were dropped.
func (s Stream) StoredWhole() bool { return s.Stored != nil && s.Stored.Size == s.Size() }

// Output holds a block's output once, as bytes.
type Output struct {
	Streams [2]Stream `json:"streams"`
	// Order interleaves the streams: varint lengths taken from each in turn, stdout first.
	Order []byte `json:"order,omitempty"`
}

// Chunk is a piece of one stream.
type Chunk struct {
	Stream int `json:"stream"`
	// Offset is the position of Data in the whole stream. A jump means that bytes were dropped.
	Offset int64  `json:"offset"`
	Data   []byte `json:"data"`
}

// Chunks returns, in order, what was kept of each stream from the given offsets on.
func (o Output) Chunks(from [2]int64) []Chunk {
	var chunks []Chunk
	var used [2]int
	take := func(stream, n int) {
		s, start := o.Streams[stream], used[stream]
		used[stream] = min(start+n, len(s.Data))
		for start < used[stream] {
			end, offset := used[stream], int64(start)
			if start >= Keep {
				offset += s.Dropped
			} else if s.Dropped > 0 {
				end = min(end, Keep)
			}
			if skip := max(from[stream]-offset, 0); skip < int64(end-start) {
				chunks = append(chunks, Chunk{stream, offset + skip, s.Data[start+int(skip) : end]})
			}
			start = end
		}
	}
	for stream, order := Stdout, o.Order; ; stream ^= 1 {
		n, size := binary.Uvarint(order)
		if size <= 0 {
			break
		}
		take(stream, int(min(n, 2*Keep)))
		order = order[size:]
	}
	take(Stdout, 2*Keep)
	take(Stderr, 2*Keep)
	return chunks
}

// Gap is the line that stands in for dropped bytes.
func Gap(dropped int64) string {
	return "\n[... " + strconv.FormatInt(dropped, 10) + " bytes dropped ...]\n"
}

// Text returns each stream, and both interleaved, as valid UTF-8 with any gap marked.
func (o Output) Text() (stdout, stderr, both string) {
	var streams [2]strings.Builder
	var all strings.Builder
	var next [2]int64
	// held is the start of a character whose end may come after output from the other stream.
	var held [2]string
	for _, c := range o.Chunks(next) {
		text := string(c.Data)
		if c.Offset > next[c.Stream] {
			text = Gap(c.Offset-next[c.Stream]) + text
		}
		next[c.Stream] = c.Offset + int64(len(c.Data))
		streams[c.Stream].WriteString(text)
		text = held[c.Stream] + text
		whole := wholeCharacters(text)
		all.WriteString(text[:whole])
		held[c.Stream] = text[whole:]
	}
	all.WriteString(held[Stdout] + held[Stderr])
	// Converting to runes turns each invalid byte into U+FFFD.
	valid := func(b *strings.Builder) string { return string([]rune(b.String())) }
	return valid(&streams[Stdout]), valid(&streams[Stderr]), valid(&all)
}

// wholeCharacters returns the length of text without an unfinished last character.
func wholeCharacters(text string) int {
	for i := max(len(text)-utf8.UTFMax+1, 0); i < len(text); i++ {
		if !utf8.FullRuneInString(text[i:]) {
			return i
		}
	}
	return len(text)
}
