package client

import (
	"cmp"
	"context"
	"io/fs"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/countersign/countersign/internal/apierror"
	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/signals"
)

// Me returns the token's name and roles.
func (c *Client) Me(ctx context.Context) (auth.Caller, error) {
	return Fetch[auth.Caller](ctx, c, http.MethodGet, "/v1/me", nil)
}

// EditToken changes a token, and returns any new one.
func (c *Client) EditToken(ctx context.Context, edit auth.Edit) (string, error) {
	if err := signals.CheckName("token name", edit.Name); err != nil {
		return "", err
	}
	answer, err := ask[struct{ Token string }](ctx, c, request{method: http.MethodPost, path: "/v1/tokens/" + edit.Name + "/" + edit.Action, json: edit})
	return answer.Token, err
}

// Halt halts a submitter or a profile.
func (c *Client) Halt(ctx context.Context, scope signals.HaltScope, name, reason string) error {
	if err := signals.CheckName(string(scope)+"'s name", name); err != nil {
		return err
	}
	_, err := ask[struct{}](ctx, c, request{method: http.MethodPut, path: "/v1/halts/" + string(scope) + "/" + name, json: map[string]string{"reason": reason}})
	return err
}

// Profiles describes every profile.
func (c *Client) Profiles(ctx context.Context) ([]signals.Profile, error) {
	list, err := Fetch[struct{ Profiles []signals.Profile }](ctx, c, http.MethodGet, "/v1/profiles", nil)
	return list.Profiles, err
}

// Profile describes one profile.
func (c *Client) Profile(ctx context.Context, name string) (signals.Profile, error) {
	list, err := Fetch[struct{ Profiles []signals.Profile }](ctx, c, http.MethodGet, "/v1/profiles", url.Values{"name": {name}})
	if len(list.Profiles) > 0 {
		return list.Profiles[0], nil
	}
	return signals.Profile{}, cmp.Or(err, apierror.NotFound("there is no profile called %.80q: see `countersign profiles`", name))
}

// Hosts lists the worker hosts.
func (c *Client) Hosts(ctx context.Context) ([]signals.Host, error) {
	list, err := Fetch[struct{ Hosts []signals.Host }](ctx, c, http.MethodGet, "/v1/hosts", nil)
	return list.Hosts, err
}

// Tags returns the language tags that mark a fence as meant to run in a session or, if that is not open, a profile.
func (c *Client) Tags(ctx context.Context, session, profile string) ([]string, error) {
	list, err := Fetch[struct{ Tags []string }](ctx, c, http.MethodGet, "/v1/tags", url.Values{"session": {session}, "profile": {profile}})
	return list.Tags, err
}

// AlertFilter selects alerts. The zero value selects every open one.
type AlertFilter struct {
	// All includes those that were acknowledged.
	All       bool
	Submitter string
}

// Alerts lists up to limit alerts, the newest first.
func (c *Client) Alerts(ctx context.Context, f AlertFilter, limit int) ([]signals.Alert, error) {
	return list[signals.Alert](ctx, c, "/v1/alerts", "alerts", url.Values{"all": {strconv.FormatBool(f.All)}, "submitter": {f.Submitter}}, limit)
}

// Acknowledge closes an alert.
func (c *Client) Acknowledge(ctx context.Context, id string) error {
	if !isSegment(id) {
		return apierror.NotFound("there is no alert %.100q: see `countersign alerts`", id)
	}
	_, err := Fetch[struct{}](ctx, c, http.MethodPost, "/v1/alerts/"+id+"/ack", nil)
	return err
}

// isSegment reports whether text can be one part of a path.
func isSegment(text string) bool {
	return fs.ValidPath(text) && text != "." && !strings.Contains(text, "/")
}

// Halts lists the halts that apply.
func (c *Client) Halts(ctx context.Context) ([]signals.Halt, error) {
	list, err := Fetch[struct{ Halts []signals.Halt }](ctx, c, http.MethodGet, "/v1/halts", nil)
	return list.Halts, err
}

// Resume lifts a halt, and returns once it no longer applies.
func (c *Client) Resume(ctx context.Context, scope signals.HaltScope, name string) error {
	if !isSegment(name) {
		return apierror.NotFound("the %s %.80q is not halted: see `countersign halts`", scope, name)
	}
	_, err := Fetch[struct{}](ctx, c, http.MethodDelete, "/v1/halts/"+string(scope)+"/"+name, nil)
	return err
}
