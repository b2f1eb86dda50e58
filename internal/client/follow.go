package client

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"

	"github.com/countersign/countersign/signals"
)

// Piece is some of a block's output.
type Piece struct {
	Stream string `json:"stream"`
	Text   string `json:"text"`
	// Data is the piece's bytes, if they are not UTF-8. Text then has U+FFFD in their place.
	Data []byte `json:"data,omitempty"`
	// Dropped is set if the piece stands for so many bytes from the middle of a long stream. Text then says so.
	Dropped int64 `json:"dropped,omitempty"`
	// Next is the offsets in stdout and stderr from which to go on after this piece.
	Next [2]int64 `json:"next"`
}

// Bytes returns the piece as the block wrote it.
func (p Piece) Bytes() []byte {
	if p.Data != nil {
		return p.Data
	}
	return []byte(p.Text)
}

// Following says what a stream of output should hold.
type Following struct {
	From [2]int64
	// Exact holds back all but the start of a long output until the end, so that
	// the pieces add up to the block's stdout and stderr.
	Exact bool
}

// Follow emits a block's output as it comes, and returns the finished block. It reconnects if the server restarts.
func (c *Client) Follow(ctx context.Context, id string, o Following, emit func(Piece)) (block signals.Block, err error) {
	if err := checkID(id); err != nil {
		return block, err
	}
	err = poll(ctx, func() (bool, error) {
		response, err := c.do(ctx, http.MethodGet, "/v1/blocks/"+id+"/events", fmt.Sprintf("from=%d,%d&exact=%t", o.From[0], o.From[1], o.Exact), nil, 0)
		if err != nil {
			return false, err
		}
		defer response.Body.Close()
		event := ""
		lines := bufio.NewReader(response.Body)
		for {
			line, err := lines.ReadBytes('\n')
			if err != nil {
				return false, nil //nolint:nilerr // the stream broke, so ask again from where it got to
			}
			name, value, _ := bytes.Cut(bytes.TrimSpace(line), []byte(": "))
			switch {
			case string(name) == "event":
				event = string(value)
			case string(name) == "data" && event == "finished":
				return true, json.Unmarshal(value, &block)
			case string(name) == "data" && event == "output":
				var piece Piece
				if err := json.Unmarshal(value, &piece); err != nil {
					return false, err
				}
				o.From = piece.Next
				emit(piece)
			}
		}
	})
	return block, err
}
