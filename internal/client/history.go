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
	list, err := askOfSession[struct{ Steps []signals.Step }](ctx, c, session, request{method: http.MethodGet, path: "/log", query: Version{Kept: kept}.query()})
	return list.Steps, err
}

// BlockDiff downloads a unified diff of what a block changed.
func (c *Client) BlockDiff(ctx context.Context, id string) (io.ReadCloser, error) {
	path, err := blockPath(id, "/diff")
	diff, _, err := c.download(ctx, path, nil, err)
	return diff, err
}

// UsedFile downloads a file that a waiting block would run.
func (c *Client) UsedFile(ctx context.Context, id, name string) (io.ReadCloser, error) {
	path, err := blockPath(id, "/uses/"+name)
	contents, _, err := c.download(ctx, path, nil, err)
	return contents, err
}

// SessionDiff downloads a patch of all that has changed in a folder of a session since the uploads.
func (c *Client) SessionDiff(ctx context.Context, session, folder string, kept bool) (io.ReadCloser, error) {
	path, err := sessionPath(session, "/diff")
	diff, _, err := c.download(ctx, path, Version{Kept: kept}.query("path", folder), err)
	return diff, err
}

// UndoBlock returns a session's files to just before a block.
func (c *Client) UndoBlock(ctx context.Context, id string, dryRun bool) (signals.Edit, error) {
	path, err := blockPath(id, "/undo")
	if err != nil {
		return signals.Edit{}, err
	}
	return Fetch[signals.Edit](ctx, c, http.MethodPost, path, url.Values{"dry_run": {strconv.FormatBool(dryRun)}})
}

// UndoStep returns a session's files to just before a step of its log.
func (c *Client) UndoStep(ctx context.Context, session string, step int, dryRun bool) (signals.Edit, error) {
	query := url.Values{"step": {strconv.Itoa(step)}, "dry_run": {strconv.FormatBool(dryRun)}}
	return askOfSession[signals.Edit](ctx, c, session, request{method: http.MethodPost, path: "/undo", query: query})
}

// RemoveFile removes a file or a folder from a session's workspace and, with purge, from its history.
func (c *Client) RemoveFile(ctx context.Context, session, name string, purge bool) (signals.Edit, error) {
	if err := checkFileName(name); err != nil {
		return signals.Edit{}, err
	}
	return askOfSession[signals.Edit](ctx, c, session, request{method: http.MethodDelete, path: "/files/" + name, query: url.Values{"purge": {strconv.FormatBool(purge)}}})
}

// RecoverSession brings back the files from before a session's latest restart or close.
func (c *Client) RecoverSession(ctx context.Context, name string) (signals.Edit, error) {
	return askOfSession[signals.Edit](ctx, c, name, request{method: http.MethodPost, path: "/recover"})
}

// MoveSession gives a session another profile.
func (c *Client) MoveSession(ctx context.Context, name, profile string) (signals.Session, error) {
	return askOfSession[signals.Session](ctx, c, name, request{method: http.MethodPost, path: "/move", json: signals.SessionRequest{Profile: profile}})
}

// RestartAndPurge is RestartSession, and keeps none of the session's earlier files.
func (c *Client) RestartAndPurge(ctx context.Context, name string) (signals.Session, error) {
	return askOfSession[signals.Session](ctx, c, name, request{method: http.MethodPost, path: "/restart", query: url.Values{"purge": {"true"}}})
}

// CloseAndPurge is CloseSession, and keeps none of the session's files.
func (c *Client) CloseAndPurge(ctx context.Context, name string) (signals.Session, error) {
	return askOfSession[signals.Session](ctx, c, name, request{method: http.MethodDelete, query: url.Values{"purge": {"true"}}})
}
