package client

import (
	"context"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"

	"github.com/countersign/countersign/signals"
)

// Version chooses earlier files of a session. The zero value is the files as they are now.
type Version struct {
	// At is a block, for the files as it left them. Before is one for the files as it found them.
	At, Before string
	// Kept chooses those from before the latest restart or close.
	Kept bool
}

// query returns the version's parameters, with more given as names and values in turn.
func (v Version) query(more ...string) url.Values {
	if more = append(more, "at", v.At, "before", v.Before); v.Kept {
		more = append(more, "kept", "true")
	}
	query := url.Values{}
	for pair := range slices.Chunk(more, 2) {
		if pair[1] != "" {
			query.Set(pair[0], pair[1])
		}
	}
	return query
}

// Log lists the steps that changed a session's files, the oldest first.
func (c *Client) Log(ctx context.Context, session string, kept bool) ([]signals.Step, error) {
	list, err := ask[struct{ Steps []signals.Step }](ctx, c, request{path: "/log", query: Version{Kept: kept}.query()}.ofSession(session))
	return list.Steps, err
}

// BlockDiff downloads a unified diff of what a block changed.
func (c *Client) BlockDiff(ctx context.Context, id string) (io.ReadCloser, error) {
	return c.stream(ctx, request{path: "/diff"}.ofBlock(id))
}

// UsedFile downloads a file that a waiting block would run.
func (c *Client) UsedFile(ctx context.Context, id, name string) (io.ReadCloser, error) {
	return c.stream(ctx, request{path: "/uses"}.ofBlock(id).forFile(name))
}

// SessionDiff downloads a patch of all that has changed in a folder of a session since the uploads.
func (c *Client) SessionDiff(ctx context.Context, session, folder string, kept bool) (io.ReadCloser, error) {
	return c.stream(ctx, request{path: "/diff", query: Version{Kept: kept}.query("path", folder)}.ofSession(session))
}

// UndoBlock returns a session's files to just before a block.
func (c *Client) UndoBlock(ctx context.Context, id string, dryRun bool) (signals.Edit, error) {
	query := url.Values{"dry_run": {strconv.FormatBool(dryRun)}}
	return ask[signals.Edit](ctx, c, request{method: http.MethodPost, path: "/undo", query: query}.ofBlock(id))
}

// UndoStep returns a session's files to just before a step of its log.
func (c *Client) UndoStep(ctx context.Context, session string, step int, dryRun bool) (signals.Edit, error) {
	query := url.Values{"step": {strconv.Itoa(step)}, "dry_run": {strconv.FormatBool(dryRun)}}
	return ask[signals.Edit](ctx, c, request{method: http.MethodPost, path: "/undo", query: query}.ofSession(session))
}

// RemoveFile removes a file or a folder from a session's workspace and, with purge, from its history.
func (c *Client) RemoveFile(ctx context.Context, session, name string, purge bool) (signals.Edit, error) {
	query := url.Values{"purge": {strconv.FormatBool(purge)}}
	return ask[signals.Edit](ctx, c, request{method: http.MethodDelete, path: "/files", query: query}.ofSession(session).forFile(name))
}

// RecoverSession brings back the files from before a session's latest restart or close.
func (c *Client) RecoverSession(ctx context.Context, name string) (signals.Edit, error) {
	return ask[signals.Edit](ctx, c, request{method: http.MethodPost, path: "/recover"}.ofSession(name))
}

// MoveSession gives a session another profile.
func (c *Client) MoveSession(ctx context.Context, name, profile string) (signals.Session, error) {
	return ask[signals.Session](ctx, c, request{method: http.MethodPost, path: "/move", json: signals.SessionRequest{Profile: profile}}.ofSession(name))
}

// RestartAndPurge is RestartSession, and keeps none of the session's earlier files.
func (c *Client) RestartAndPurge(ctx context.Context, name string) (signals.Session, error) {
	return ask[signals.Session](ctx, c, request{method: http.MethodPost, path: "/restart", query: url.Values{"purge": {"true"}}}.ofSession(name))
}

// CloseAndPurge is CloseSession, and keeps none of the session's files.
func (c *Client) CloseAndPurge(ctx context.Context, name string) (signals.Session, error) {
	return ask[signals.Session](ctx, c, request{method: http.MethodDelete, query: url.Values{"purge": {"true"}}}.ofSession(name))
}
