package outcome

import (
	"context"
	"sync"
	"time"
)

const (
	// MaxPiece is the most that one call of [Backlog.Next] returns.
	MaxPiece = 1 << 20
	// shortBacklog is how far a block may get ahead of a host that is reading.
	shortBacklog = 4 * MaxPiece
	// readerPatience is how long a host may leave bytes unread before it counts as away.
	readerPatience = 2 * time.Second
)

// Backlog holds one stream's bytes in memory until the host has stored them. When it is full, its writer waits, as with a pipe.
// It is safe for concurrent use.
type Backlog struct {
	limit, memory int64

	mu sync.Mutex
	// pieces hold the bytes from start to end. Each but the last is full.
	pieces     [][]byte
	start, end int64
	// stored is how many bytes the host no longer needs.
	stored int64
	// movedAt is when the host last took any bytes, or when there came to be some for it.
	movedAt time.Time
	ended   bool
	// changed is closed, and replaced, when any of the above changes.
	changed chan struct{}
}

// pieceSize is the unit in which a backlog takes and frees memory.
const pieceSize = 64 << 10

// NewBacklog returns a backlog for the first limit bytes of a stream. While the host is away, it takes up to that much memory.
func NewBacklog(limit, memory int64) *Backlog {
	return &Backlog{limit: limit, memory: max(memory, shortBacklog), changed: make(chan struct{})}
}

func (b *Backlog) notify() {
	close(b.changed)
	b.changed = make(chan struct{})
}

// wait releases the lock until something changes, or until ctx ends.
func (b *Backlog) wait(ctx context.Context) {
	changed := b.changed
	b.mu.Unlock()
	defer b.mu.Lock()
	select {
	case <-changed:
	case <-ctx.Done():
	}
}

func (b *Backlog) isFull() bool {
	held := b.end - b.start
	return !b.ended && b.end < b.limit && (held >= b.memory || held >= shortBacklog && time.Since(b.movedAt) < readerPatience)
}

// Write adds to the stream. It never fails.
func (b *Backlog) Write(data []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for b.isFull() {
		ctx, cancel := context.WithTimeout(context.Background(), readerPatience)
		b.wait(ctx)
		cancel()
	}
	if b.end-b.start < MaxPiece {
		b.movedAt = time.Now()
	}
	for rest := data[:min(int64(len(data)), b.limit-b.end)]; len(rest) > 0; {
		if b.end%pieceSize == 0 {
			b.pieces = append(b.pieces, nil)
		}
		n, last := min(len(rest), pieceSize-int(b.end%pieceSize)), len(b.pieces)-1
		b.pieces[last], b.end, rest = append(b.pieces[last], rest[:n]...), b.end+int64(n), rest[n:]
	}
	b.free()
	if b.end > 2*Keep {
		b.notify()
	}
	return len(data), nil
}

// free drops the full pieces that the host has stored.
func (b *Backlog) free() {
	for b.start+pieceSize <= min(b.stored, b.end) {
		b.pieces[0], b.pieces, b.start = nil, b.pieces[1:], b.start+pieceSize
	}
}

// End is called when the block's processes have ended. From then on nobody waits.
func (b *Backlog) End() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.ended = true
	b.notify()
}

// Next forgets the bytes before from, and returns those that come next with their offset. That is later than from
// if an earlier call asked for later bytes. It waits until there are any, and until the stream is too long for a [Capture].
// It returns none if the block or ctx ends first.
func (b *Backlog) Next(ctx context.Context, from int64) (offset int64, data []byte) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.stored, b.movedAt = max(b.stored, from), time.Now()
	b.free()
	b.notify()
	for b.end <= max(b.stored, 2*Keep) && !b.ended && ctx.Err() == nil {
		b.wait(ctx)
	}
	for at := b.stored; at < b.end && len(data) <= MaxPiece-pieceSize; at = b.stored + int64(len(data)) {
		data = append(data, b.pieces[(at-b.start)/pieceSize][at%pieceSize:]...)
	}
	return b.stored, data
}
