package client

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/url"
	"strconv"

	"github.com/countersign/countersign/internal/retry"
	"github.com/countersign/countersign/signals"
)

// Following says what a stream of output should hold.
type Following struct {
	From [2]int64
	// Exact holds back all but the start of a long output until the end, so that
	// the pieces add up to the block's stdout and stderr.
	Exact bool
}

// Follow emits a block's output as it comes, and returns the finished block. It reconnects if the server restarts.
func (c *Client) Follow(ctx context.Context, id string, o Following, emit func(signals.Piece)) (block signals.Block, err error) {
	err = retry.Poll(ctx, func() (bool, error) {
		query := url.Values{"from": {fmt.Sprintf("%d,%d", o.From[0], o.From[1])}, "exact": {strconv.FormatBool(o.Exact)}}
		response, err := c.do(ctx, request{path: "/events", query: query}.ofBlock(id))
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
				var piece signals.Piece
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
