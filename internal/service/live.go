package service

import (
	"bytes"
	"cmp"
	"context"
	"strings"
	"time"
	"unicode/utf8"

	enumspb "go.temporal.io/api/enums/v1"

	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/outcome"
	"github.com/countersign/countersign/signals"
)

// tailInterval is how often a running block's sandbox is asked for more output.
const tailInterval = 100 * time.Millisecond

// Follow emits a block's output as it comes, from the given offsets, and then returns the finished block. The output comes
// straight from the sandbox, and not through history. With exact, all but the start of a long output is held back until the
// end, so that the pieces add up to the block's stdout and stderr.
func (s *Service) Follow(ctx context.Context, block signals.Block, from [2]int64, exact bool, emit func(signals.Piece)) (_ signals.Block, err error) {
	id, hostID := block.ID, block.Host
	finished := make(chan struct{})
	go func() {
		defer close(finished)
		if !block.Status.Finished() {
			block, err = s.Wait(ctx, id)
		}
	}()
	out := &streams{emit: emit, read: from, sent: from}
	ticker := time.Tick(tailInterval)
	for {
		select {
		case <-ticker:
			if hostID == "" { // it was still being prepared
				now, _ := s.Get(ctx, id)
				hostID = now.Host
			}
			host, err := s.fleet.Host(hostID)
			if err != nil {
				continue
			}
			for _, chunk := range host.Tail(ctx, id, out.read) {
				if exact {
					// Only the first Keep bytes are sure to be in the stored result.
					if chunk.Offset >= outcome.Keep {
						continue
					}
					chunk.Data = chunk.Data[:min(int64(len(chunk.Data)), outcome.Keep-chunk.Offset)]
				}
				out.write(chunk)
			}
		case <-finished:
			if err != nil || block.Output == "" {
				return block, err
			}
			state, err := s.temporal.State(ctx, id, enumspb.QUERY_REJECT_CONDITION_NONE)
			if err != nil {
				return block, err
			}
			// Send the rest from the stored result, starting after the last byte sent.
			out.read, out.held = out.sent, [2][]byte{}
			for _, chunk := range state.Output.Chunks(out.sent) {
				out.write(chunk)
			}
			out.flush(outcome.Stdout)
			out.flush(outcome.Stderr)
			return block, nil
		}
	}
}

// streams turns chunks into text, holding back what may be the start of a character.
type streams struct {
	emit       func(signals.Piece)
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
		s.emit(signals.Piece{Stream: outcome.StreamNames[c.Stream], Text: outcome.Gap(gap), Dropped: gap, Next: s.sent})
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
	piece := signals.Piece{Stream: outcome.StreamNames[stream], Text: string(bytes.Runes(data)), Next: s.sent}
	if !utf8.Valid(data) {
		piece.Data = data
	}
	if len(data) > 0 {
		s.emit(piece)
	}
}

// OutputSoFar returns what a running block has written until now, as far as its host keeps that. It does not ask Temporal.
func (s *Service) OutputSoFar(ctx context.Context, hostID, id string) (string, error) {
	host, err := s.fleet.Host(hostID)
	if err := cmp.Or(need(ctx, "read what others submitted", auth.Readers...), err); err != nil {
		return "", err
	}
	var text strings.Builder
	out := &streams{emit: func(p signals.Piece) { text.WriteString(p.Text) }}
	for _, chunk := range host.Tail(ctx, id, [2]int64{}) {
		out.write(chunk)
	}
	return text.String(), nil
}
