// Package live streams a block's output while it runs, straight from its sandbox and not through history.
package live

import (
	"bytes"
	"context"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/countersign/countersign/internal/client"
	"github.com/countersign/countersign/internal/fleet"
	"github.com/countersign/countersign/internal/guest/outcome"
	"github.com/countersign/countersign/signals"
)

const interval = 100 * time.Millisecond

// Follow emits a block's output as it comes, and then returns the finished block.
// The caller in ctx must be allowed to read the block.
func Follow(ctx context.Context, c *client.Client, hosts *fleet.Fleet, id string, o client.Following, emit func(client.Piece)) (signals.Block, error) {
	block, err := c.Get(ctx, id)
	if err != nil {
		return block, err
	}
	hostID := block.Host
	finished := make(chan struct{})
	go func() {
		defer close(finished)
		if !block.Status.Finished() {
			block, err = c.Wait(ctx, id)
		}
	}()
	s := &streams{emit: emit, read: o.From, sent: o.From}
	ticker := time.Tick(interval)
	for {
		select {
		case <-ticker:
			if hostID == "" { // it was still being prepared
				now, _ := c.Get(ctx, id)
				hostID = now.Host
			}
			host, err := hosts.Host(hostID)
			if err != nil {
				continue
			}
			for _, chunk := range host.Tail(ctx, id, s.read) {
				if o.Exact {
					// Only the first Keep bytes are sure to be in the stored result.
					if chunk.Offset >= outcome.Keep {
						continue
					}
					chunk.Data = chunk.Data[:min(int64(len(chunk.Data)), outcome.Keep-chunk.Offset)]
				}
				s.write(chunk)
			}
		case <-finished:
			if err != nil || block.Output == "" {
				return block, err
			}
			state, err := c.State(ctx, id)
			if err != nil {
				return block, err
			}
			// Send the rest from the stored result, starting after the last byte sent.
			s.read = s.sent
			s.held = [2][]byte{}
			for _, chunk := range state.Output.Chunks(s.sent) {
				s.write(chunk)
			}
			s.flush(outcome.Stdout)
			s.flush(outcome.Stderr)
			return block, nil
		}
	}
}

// streams turns chunks into text, holding back what may be the start of a character.
type streams struct {
	emit       func(client.Piece)
	read, sent [2]int64
	held       [2][]byte
}

func (s *streams) write(c outcome.Chunk) {
	if c.Stream != outcome.Stdout && c.Stream != outcome.Stderr {
		return
	}
	if gap := c.Offset - s.read[c.Stream]; gap > 0 {
		s.flush(c.Stream)
		s.sent[c.Stream] += gap
		s.emit(client.Piece{Stream: outcome.StreamNames[c.Stream], Text: outcome.Gap(gap), Dropped: gap, Next: s.sent})
	}
	s.read[c.Stream] = c.Offset + int64(len(c.Data))
	data := append(s.held[c.Stream], c.Data...)
	end := len(data)
	for start := end - 1; start >= max(end-utf8.UTFMax+1, 0); start-- {
		if utf8.RuneStart(data[start]) {
			if !utf8.FullRune(data[start:end]) {
				end = start
			}
			break
		}
	}
	s.held[c.Stream] = data[end:]
	s.send(c.Stream, data[:end])
}

func (s *streams) flush(stream int) {
	s.send(stream, s.held[stream])
	s.held[stream] = nil
}

func (s *streams) send(stream int, data []byte) {
	s.sent[stream] += int64(len(data))
	piece := client.Piece{Stream: outcome.StreamNames[stream], Text: string(bytes.Runes(data)), Next: s.sent}
	if !utf8.Valid(data) {
		piece.Data = data
	}
	if len(data) > 0 {
		s.emit(piece)
	}
}

// SoFar returns what a running block has written until now, as far as its host keeps that.
func SoFar(ctx context.Context, host fleet.Link, id string) string {
	var text strings.Builder
	s := &streams{emit: func(p client.Piece) { text.WriteString(p.Text) }}
	for _, chunk := range host.Tail(ctx, id, [2]int64{}) {
		s.write(chunk)
	}
	return text.String()
}
