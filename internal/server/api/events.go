package api

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"

	"github.com/countersign/countersign/internal/apierror"
	"github.com/countersign/countersign/signals"
)

// followBlock sends a block's output as server-sent events, and then the finished block.
func (a *API) followBlock(ctx context.Context, r request) (any, error) {
	var from [2]int64
	text := cmp.Or(r.Header.Get("Last-Event-ID"), r.query("from"), "0,0")
	if _, err := fmt.Sscanf(text, "%d,%d", &from[0], &from[1]); err != nil || from[0] < 0 || from[1] < 0 {
		return nil, apierror.Invalid("from must be two offsets, such as 0,0")
	}
	block, err := a.Service.Get(ctx, r.PathValue("id"))
	if err != nil {
		return nil, err
	}
	r.w.Header().Set("Content-Type", "text/event-stream")
	control := http.NewResponseController(r.w)
	_ = control.Flush()
	send := func(head string, value any) {
		data, _ := json.Marshal(value) // pieces and blocks always encode
		fmt.Fprintf(r.w, "%s\ndata: %s\n\n", head, data)
		_ = control.Flush() // a client that has gone ends ctx
	}
	block, err = a.Service.Follow(ctx, block, from, r.query("exact") == "true", func(p signals.Piece) {
		send(fmt.Sprintf("id: %d,%d\nevent: output", p.Next[0], p.Next[1]), p)
	})
	if err == nil {
		send("event: finished", block)
	}
	return nil, nil // after a failure the stream just ends, and the client asks again
}
