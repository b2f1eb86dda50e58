package api

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/countersign/countersign/internal/client"
	"github.com/countersign/countersign/internal/server/live"
)

// followBlock sends a block's output as server-sent events, and then the finished block.
func (a *API) followBlock(ctx context.Context, r request) (any, error) {
	query := r.URL.Query()
	o := client.Following{Exact: query.Get("exact") == "true"}
	from := r.Header.Get("Last-Event-ID")
	if from == "" {
		from = query.Get("from")
	}
	if _, err := fmt.Sscanf(from, "%d,%d", &o.From[0], &o.From[1]); from != "" && (err != nil || o.From[0] < 0 || o.From[1] < 0) {
		return nil, status.Error(codes.InvalidArgument, "from must be two offsets, such as 0,0")
	}
	if _, err := a.Client.GetPatiently(ctx, r.PathValue("id")); err != nil {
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
	block, err := live.Follow(ctx, a.Client, a.Fleet, r.PathValue("id"), o, func(p client.Piece) {
		send(fmt.Sprintf("id: %d,%d\nevent: output", p.Next[0], p.Next[1]), p)
	})
	if err == nil {
		send("event: finished", block)
	}
	return nil, nil // after a failure the stream just ends, and the client asks again
}
