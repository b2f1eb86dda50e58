package api

import (
	"context"

	"github.com/countersign/countersign/internal/audit"
	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/code"
	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/internal/service"
	"github.com/countersign/countersign/signals"
)

// route is one operation. The OpenAPI document is made from these.
type route struct {
	pattern, summary string
	query            []string
	// body and answer are zero values of the JSON types, or a media type. Nil is none.
	body, answer any
	serve        handler
}

// handler returns a value to send as JSON, or nil if it has written its own answer.
type handler func(ctx context.Context, r request) (any, error)

// media is a body that is not JSON.
type media string

const (
	rawBytes    media = "application/octet-stream"
	eventStream media = "text/event-stream"
)

// The bodies that have no type in package signals.
type (
	submission struct {
		Language       string       `json:"language,omitempty"`
		Code           *string      `json:"code,omitempty" jsonschema:"One block, with language. Give this, blocks or markdown."`
		Blocks         []code.Block `json:"blocks,omitempty" jsonschema:"A batch."`
		Markdown       string       `json:"markdown,omitempty" jsonschema:"An agent's reply, in which each runnable fence is a block."`
		Session        string       `json:"session,omitempty"`
		Profile        string       `json:"profile,omitempty"`
		TimeoutSeconds float64      `json:"timeout_seconds,omitempty"`
		Origin         string       `json:"origin,omitempty"`
		ID             string       `json:"id,omitempty" jsonschema:"The first block's ID. Like an Idempotency-Key, it makes the request safe to repeat."`
	}
	submitted struct {
		Blocks     []signals.Block `json:"blocks"`
		LeftOut    []string        `json:"left_out"`
		ApproveURL string          `json:"approve_url"`
	}
	blockPage struct {
		Blocks   []signals.Block `json:"blocks"`
		NextPage string          `json:"next_page"`
	}
	entryPage struct {
		Entries  []signals.Entry `json:"entries"`
		NextPage string          `json:"next_page"`
	}
	inbox struct {
		Entries []signals.Entry `json:"entries"`
		Total   int             `json:"total"`
	}
	previous struct {
		Block *signals.Block `json:"block,omitempty"`
	}
	sessionPage struct {
		Sessions []signals.Session `json:"sessions"`
		NextPage string            `json:"next_page"`
	}
	idleList struct {
		Sessions []signals.IdleSession `json:"sessions"`
	}
	alertPage struct {
		Alerts   []signals.Alert `json:"alerts"`
		NextPage string          `json:"next_page"`
	}
	haltList struct {
		Halts []signals.Halt `json:"halts"`
	}
	fileList struct {
		Files []signals.File `json:"files"`
	}
	stepList struct {
		Steps []signals.Step `json:"steps"`
	}
	profileList struct {
		Profiles []signals.Profile `json:"profiles"`
	}
	hostList struct {
		Hosts []signals.Host `json:"hosts"`
	}
	tagList struct {
		Tags []string `json:"tags"`
	}
	receiptList struct {
		Receipts []audit.Row `json:"receipts"`
	}
	pruned struct {
		Pruned int64 `json:"pruned"`
	}
	login struct {
		Path string `json:"path"`
		URL  string `json:"url"`
	}
	done    struct{}
	problem struct {
		Type   string `json:"type"`
		Title  string `json:"title"`
		Status int    `json:"status"`
		Detail string `json:"detail"`
	}
)

func (a *API) routes() []route {
	paging := []string{"limit", "page"}
	return []route{
		{"POST /v1/blocks", "Submit blocks, and return once each is pending or finished", nil, submission{}, submitted{}, a.submit},
		{"GET /v1/blocks", "List blocks: unfinished ones, and then the latest", append([]string{"status", "session", "submitter"}, paging...), nil, blockPage{}, a.listBlocks},
		{"GET /v1/entries", "List blocks in brief. active_since leaves out those that finished before that time", append([]string{"status", "session", "submitter", "active_since"}, paging...), nil, entryPage{}, a.listEntries},
		{"GET /v1/inbox", "List the 500 oldest pending blocks in brief, and count them all", nil, nil, inbox{}, a.getInbox},
		{"GET /v1/blocks/{id}/previous", "Read the failed attempt that a block plainly revises, if there is one", nil, nil, previous{}, a.withBlock(a.getPrevious)},
		{"GET /v1/blocks/{id}", "Read a block, waiting up to 60 seconds for it to finish", []string{"wait"}, nil, signals.Block{}, a.getBlock},
		{"GET /v1/blocks/{id}/events", "Follow a block: output events, and then one finished event", []string{"from", "exact"}, nil, eventStream, a.followBlock},
		{"GET /v1/blocks/{id}/output", "Download exactly the bytes of a finished block's stdout or stderr. With partial, a start of them will do", []string{"stream", "from", "partial"}, nil, rawBytes, a.getStream},
		{"GET /v1/blocks/{id}/report", "Read a block in words for a model, with at most budget bytes of its output", []string{"budget"}, nil, display.Report{}, a.getReport},
		{"GET /v1/blocks/{id}/displays/{name}", "Download a figure that a block showed", nil, nil, rawBytes, a.withBlock(a.getDisplay)},
		{"POST /v1/blocks/{id}/approve", "Approve a block", nil, signals.Decision{}, signals.Block{}, withBody(a.approve)},
		{"POST /v1/blocks/{id}/deny", "Deny a block", nil, signals.Decision{}, signals.Block{}, a.deny},
		{"POST /v1/blocks/{id}/cancel", "Ask for a block to end", nil, nil, signals.Block{}, a.cancel},
		{"GET /v1/blocks/{id}/diff", "Download a unified diff of what a block changed in its session's workspace", nil, nil, rawBytes, a.withBlock(a.getBlockDiff)},
		{"GET /v1/blocks/{id}/uses/{path...}", "Download a file that a waiting block would run. With earlier, as it was uploaded or before its latest change", []string{"earlier"}, nil, rawBytes, a.withBlock(a.getUsedFile)},
		{"POST /v1/blocks/{id}/undo", "Return a session's files to just before a block", []string{"dry_run"}, nil, signals.Edit{}, a.undoBlock},
		{"GET /v1/blocks/{id}/export", "Export a finished block's history and receipt", []string{"run"}, nil, audit.Export{}, a.exportBlock},
		{"GET /v1/blocks/{id}/files/{path...}", "Download a file as a block made it, while that is kept", nil, nil, rawBytes, a.withBlock(a.getBlockFile)},

		{"GET /v1/sessions", "List sessions", append([]string{"all"}, paging...), nil, sessionPage{}, a.listSessions},
		{"GET /v1/idle-sessions", "List the sessions that have been unused for a time, such as 30d", []string{"for"}, nil, idleList{}, a.listIdleSessions},
		{"PUT /v1/sessions/{name}", "Open a session", nil, signals.SessionRequest{}, signals.Session{}, withBody(a.putSession)},
		{"GET /v1/sessions/{name}", "Read a session", nil, nil, signals.Session{}, a.getSession},
		{"POST /v1/sessions/{name}/restart", "Clear a session. With purge, none of its files is kept", []string{"purge"}, nil, signals.Session{}, a.endSession((*service.Service).RestartSession)},
		{"DELETE /v1/sessions/{name}", "Close a session. With purge, none of its files is kept", []string{"purge"}, nil, signals.Session{}, a.endSession((*service.Service).CloseSession)},
		{"POST /v1/sessions/{name}/move", "Give a session another profile", nil, signals.SessionRequest{}, signals.Session{}, withBody(a.moveSession)},
		{"POST /v1/sessions/{name}/recover", "Bring back the files from before a session's latest restart or close", nil, nil, signals.Edit{}, a.recoverSession},
		{"GET /v1/sessions/{name}/log", "List the steps that changed a session's files", []string{"kept"}, nil, stepList{}, a.getLog},
		{"GET /v1/sessions/{name}/diff", "Download a patch for git of all that has changed since the uploads, in the folder at path", []string{"path", "kept"}, nil, rawBytes, a.getSessionDiff},
		{"POST /v1/sessions/{name}/undo", "Return a session's files to just before a step of its log", []string{"step", "dry_run"}, nil, signals.Edit{}, a.undoStep},
		{"GET /v1/sessions/{name}/files", "List a session's files: now, as a block left or found them, or as they were kept at a restart or close", versionQuery, nil, fileList{}, a.listFiles},
		{"DELETE /v1/sessions/{name}/files/{path...}", "Remove a file or folder. With purge, it goes from the whole history", []string{"purge"}, nil, signals.Edit{}, a.removeFile},
		{"PUT /v1/sessions/{name}/files/{path...}", "Upload a file, whose path may hold slashes. modified is its time, in seconds since 1970", []string{"modified", "executable"}, rawBytes, signals.File{}, a.putFile},
		{"GET /v1/sessions/{name}/files/{path...}", "Download a file", versionQuery, nil, rawBytes, a.getFile},
		{"PUT /v1/sessions/{name}/archive", "Upload a tar archive into the folder at path. With size and entries, limits are checked first", []string{"path", "size", "entries"}, rawBytes, fileList{}, a.putFolder},
		{"GET /v1/sessions/{name}/archive", "Download the folder at path, or the whole workspace, as a tar archive", append([]string{"path"}, versionQuery...), nil, rawBytes, a.getFolder},

		{"GET /v1/profiles", "Describe the profiles, or the one with that name", []string{"name"}, nil, profileList{}, a.listProfiles},
		{"GET /v1/hosts", "List the worker hosts", nil, nil, hostList{}, a.listHosts},
		{"GET /v1/tags", "List the tags that mark a fence as meant to run", []string{"session", "profile"}, nil, tagList{}, a.listTags},
		{"GET /v1/alerts", "List alerts", append([]string{"all", "submitter"}, paging...), nil, alertPage{}, a.listAlerts},
		{"POST /v1/alerts/{id}/ack", "Acknowledge an alert", nil, nil, done{}, a.acknowledge},
		{"GET /v1/halts", "List halts", nil, nil, haltList{}, a.listHalts},
		{"PUT /v1/halts/{scope}/{name}", "Halt a submitter or a profile", nil, haltRequest{}, done{}, withBody(a.halt)},
		{"DELETE /v1/halts/{scope}/{name}", "Lift the halt on a submitter or a profile", nil, nil, done{}, a.resume},
		{"GET /v1/receipts", "List receipts", []string{"since", "until", "person", "agent", "file", "session", "status", "sha256", "q", "after", "before", "limit"}, nil, receiptList{}, a.listReceipts},
		{"GET /v1/chain", "List receipts and events as they were signed. entries is all or events; after is the seq to go on from", []string{"entries", "after", "before", "since", "until", "person", "limit"}, nil, chainPage{}, a.listChain},
		{"GET /v1/usage", "Sum up each agent's blocks in a period", []string{"since", "until", "agent"}, nil, usageList{}, a.getUsage},
		{"GET /v1/tokens", "List tokens, and the people who have signed in", nil, nil, tokenList{}, a.listTokens},
		{"POST /v1/tokens/{name}/{action}", "Change a token. action is add, rotate, roles, revoke or, for a person, readmit", nil, auth.Edit{}, newToken{}, withBody(a.editToken)},
		{"POST /v1/reload", "Read the configuration again", nil, nil, signals.Reload{}, func(ctx context.Context, _ request) (any, error) { return a.Service.Reload(ctx) }},
		{"DELETE /v1/histories", "Remove the kept histories of old blocks", []string{"until"}, nil, pruned{}, a.pruneHistories},
		{"POST /v1/logins", "Make a one-time link to the console", nil, nil, login{}, a.newLogin},
		{"GET /v1/me", "Read the token's name and roles", nil, nil, auth.Caller{}, func(_ context.Context, r request) (any, error) { return r.caller, nil }},
		{"GET /v1/openapi.json", "Read this document", nil, nil, map[string]any{}, func(context.Context, request) (any, error) { return OpenAPI() }},
	}
}
