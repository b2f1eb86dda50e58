package temporal

import (
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// NotFound is the error for a workflow ID that names nothing that the caller may see.
func NotFound(id string) error {
	switch kind, name, _ := strings.Cut(id, ":"); kind {
	case "session":
		return status.Errorf(codes.NotFound, "there is no session called %.80q: see `countersign session list`, or open it", name)
	case "alert":
		return status.Errorf(codes.NotFound, "there is no alert %.100q: see `countersign alerts`", name)
	case "halt":
		scope, name, _ := strings.Cut(name, ":")
		return status.Errorf(codes.NotFound, "the %.20s %.80q is not halted: see `countersign halts`", scope, name)
	}
	return status.Errorf(codes.NotFound, "there is no block %.80q: see `countersign list`", id)
}
