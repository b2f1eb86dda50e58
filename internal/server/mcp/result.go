package mcp

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"path"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/signals"
)

const (
	// maxJSON bounds a result's JSON. Its words have a budget of their own, and a client shows a model one of the two.
	maxJSON = 16 << 10
	// maxDisplayText bounds the text of all of a block's HTML and SVG displays.
	maxDisplayText = 2 << 10
)

// blockKey is where a result's _meta, which clients do not show to a model, has its JSON.
const blockKey = "countersign/block"

// blockResult is a result's JSON. A client may show the model only this, so the words are here too.
type blockResult struct {
	Report string `json:"report"`
	signals.Block
	Notes []string `json:"notes,omitempty"`
	Next  string   `json:"next,omitempty"`
}

// result gives the block in words, as JSON and with its figures.
func (t caller) result(ctx context.Context, b signals.Block, err error) (any, error) {
	if err != nil {
		return nil, err
	}
	report := display.NewReport(b, display.OutputBudget)
	var next []string
	if b.Status == signals.Pending {
		next = append(next, fmt.Sprintf("It waits for a person. Tell the user that it is at %s/console/blocks/%s.", t.client.Address(), b.ID))
	}
	switch output, _ := display.ReadableOutput(b); {
	case b.Status == signals.Pending && strings.Contains(report.Text, display.FailureHint):
		next = append(next, "Withdraw it with cancel_block, and submit a better one. If it is right as it is, call wait_for_result with this ID.")
	case !b.Status.Finished():
		next = append(next, "Do not submit it again. Call wait_for_result with this ID.")
	case b.Cause == signals.CauseSessionClosed || b.Cause == signals.CauseSandboxLost && b.Session != "":
		next = append(next, "Call reopen_session to carry on in a new sandbox. It deletes no file.")
	case len(output) > display.OutputBudget:
		next = append(next, "read_output gives the rest of the output, with no approval.")
	}
	text := strings.Join(append([]string{report.Text}, next...), "\n")
	return assemble(blockResult{text, b, report.Notes, strings.Join(next, " ")}, t.displays(ctx, b)), nil
}

// assemble makes a result of which any client gives its model both the words and the figures. Codex and Claude Code give it
// only structuredContent if there is any, and Claude Code only the text of an error. So a result with figures has neither.
func assemble(r blockResult, figures []mcp.Content) *mcp.CallToolResult {
	result, abridged := textResult(r.Report), abridge(r)
	result.Content, result.Meta = append(result.Content, figures...), mcp.Meta{blockKey: abridged}
	if len(figures) == 0 {
		result.StructuredContent, result.IsError = abridged, r.Status.Finished() && r.Status != signals.Succeeded
	}
	return result
}

// abridge cuts a result's texts and lists until its JSON fits.
func abridge(whole blockResult) blockResult {
	output, _ := display.ReadableOutput(whole.Block)
	stdout, _ := display.Readable(whole.Stdout)
	stderr, _ := display.Readable(whole.Stderr)
	r := whole
	for room := 2 * display.OutputBudget; room > 0; room = room * 2 / 3 {
		if data, _ := json.Marshal(r); len(data) <= maxJSON {
			break
		}
		r.Abridged, r.Report = true, display.Shorten(whole.Report, 3*room) // a model needs it most, so it is cut last
		r.Output, r.Stdout, r.Stderr = display.Shorten(output, room/2), display.Shorten(stdout, room/8), display.Shorten(stderr, room/8)
		r.Code, r.Origin = display.Shorten(whole.Code, room/16), display.Cut(whole.Origin, room/16)
		items := room / 800
		r.Files, r.Uploads, r.Uses = first(whole.Files, items), first(whole.Uploads, items), first(whole.Uses, items)
		r.Deleted, r.Effects, r.Unforeseen = first(whole.Deleted, items), first(whole.Effects, items), first(whole.Unforeseen, items)
		r.Requests, r.Statements = first(whole.Requests, items), first(whole.Statements, items)
		r.CallsDropped = whole.CallsDropped + len(whole.Requests) + len(whole.Statements) - len(r.Requests) - len(r.Statements)
		r.DeletedDropped = whole.DeletedDropped + len(whole.Deleted) - len(r.Deleted)
		r.StartupFiles, r.Connections, r.Folders = first(whole.StartupFiles, items), first(whole.Connections, items), first(whole.Folders, items)
		r.FilesDropped, r.UsesDropped = whole.FilesDropped+len(whole.Files)-len(r.Files), whole.UsesDropped+len(whole.Uses)-len(r.Uses)
	}
	return r
}

func first[T any](list []T, n int) []T { return list[:min(len(list), n)] }

// displays returns what a block showed: each picture as an image, and anything else as the start of its text.
func (t caller) displays(ctx context.Context, b signals.Block) (contents []mcp.Content) {
	for _, shown := range b.Displays {
		body, _, err := t.client.GetDisplay(ctx, b.ID, shown.Name)
		var data []byte
		if err == nil {
			data, err = io.ReadAll(body)
			body.Close()
		}
		text := fmt.Sprintf("%s could not be fetched: %v", shown.Name, err)
		if ext := path.Ext(shown.Name); err == nil && (imageType(data) != "" || ext == ".png" || ext == ".jpg") {
			picture, err := imageContents(shown.Name, data)
			if err == nil {
				contents = append(contents, picture...)
				continue
			}
			text = err.Error()
		} else if err == nil {
			text = shown.Name + ":\n" + display.Text(display.Cut(string(data), maxDisplayText/len(b.Displays)))
		}
		contents = append(contents, &mcp.TextContent{Text: text})
	}
	return contents
}
