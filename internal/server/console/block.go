package console

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/client"
	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/internal/door"
	"github.com/countersign/countersign/internal/fleet"
	"github.com/countersign/countersign/internal/server/live"
	"github.com/countersign/countersign/signals"
)

const (
	maxImages    = 12
	maxImageSize = 8 << 20
)

type blockPage struct {
	signals.Block
	Lines    [][]span
	Facts    []display.Fact
	Warnings []string
	Text     string
	Alerts   []signals.Alert
	Previous *signals.Block
	Failure  []string
	Diff     []span
	Images   []image
	Decided  *decision
}

type image struct{ Name, URL string }

// block reads a block from Temporal or, once that has deleted it, from its export.
func (c *Console) block(r *http.Request) (signals.Block, error) {
	b, err := c.Client.Get(r.Context(), r.PathValue("id"))
	if status.Code(err) == codes.NotFound {
		if export, exportErr := c.Recorder.Store.Export(r.Context(), r.PathValue("id"), ""); exportErr == nil {
			state, err := export.State()
			return state.Whole(), err
		}
	}
	return b, err
}

func (c *Console) showBlock(w http.ResponseWriter, r *http.Request) error {
	b, err := c.block(r)
	if err != nil {
		return err
	}
	page := blockPage{Block: b, Lines: highlight(b.Language, b.Code), Warnings: display.Warnings(b.Sandbox), Text: display.Output(b.Output), Decided: decided(r)}
	// The page shows these three facts elsewhere.
	page.Facts = slices.DeleteFunc(display.Facts(b), func(f display.Fact) bool { return f.Label == "Status" || f.Label == "Reason" || f.Label == "Hints" })
	if b.Status == signals.Pending {
		if page.Alerts, err = c.Client.Alerts(r.Context(), client.AlertFilter{Submitter: b.SubmittedBy}, 5); err != nil {
			return err
		}
		if page.Previous, err = c.Client.Previous(r.Context(), b); err != nil {
			return err
		}
	}
	if page.Previous != nil {
		page.Failure = display.Failure(*page.Previous)
		for _, line := range display.Diff(*page.Previous, b) {
			page.Diff = append(page.Diff, span{map[byte]string{'+': "added", '-': "removed", '@': "hunk"}[line[0]], line})
		}
	}
	for _, shown := range b.Displays {
		if isImage(shown) {
			page.Images = append(page.Images, image{shown.Name, "/console/blocks/" + b.ID + "/displays/" + shown.Name})
		}
	}
	if c.mayDownload(r, b) == nil {
		for _, f := range b.Files {
			if isImage(f) && !slices.Contains(b.Displays, f) && len(page.Images) < maxImages {
				page.Images = append(page.Images, image{f.Name, (&url.URL{Path: "/console/blocks/" + b.ID + "/files/" + f.Name}).EscapedPath()})
			}
		}
	}
	return c.render(w, r, "block", "Block "+b.ID, page)
}

// isImage leaves out SVG, which can hold a script.
func isImage(f signals.File) bool {
	return f.Size <= maxImageSize && slices.Contains([]string{".png", ".jpg", ".jpeg", ".gif", ".webp"}, strings.ToLower(path.Ext(f.Name)))
}

// mayDownload returns an error if the caller cannot download the block's files now.
func (c *Console) mayDownload(r *http.Request, b signals.Block) error {
	if len(b.Files) == 0 || b.Session == "" {
		return status.Error(codes.NotFound, "the block has no files that were kept")
	}
	s, err := c.Client.Session(r.Context(), b.Session)
	if err != nil {
		return err
	}
	if s.Status != signals.SessionOpen {
		return status.Error(codes.NotFound, "the block's session has ended, and its files with it")
	}
	caller, _ := auth.CallerOf(r.Context())
	return door.MayDownload(caller, s, c.Fleet.Offer(s))
}

// showImage serves a file only while it is still the one that the block made.
func (c *Console) showImage(w http.ResponseWriter, r *http.Request) error {
	b, err := c.block(r)
	if err != nil {
		return err
	}
	if err := c.mayDownload(r, b); err != nil {
		return err
	}
	gone := status.Error(codes.NotFound, "the workspace no longer has that image as the block left it")
	at := slices.IndexFunc(b.Files, func(f signals.File) bool { return f.Name == r.PathValue("name") && isImage(f) })
	host, err := c.Fleet.Host(b.Host)
	if at < 0 || err != nil {
		return gone
	}
	contents, _, err := host.Get(r.Context(), b.Session, b.Files[at].Name)
	if err != nil {
		return gone
	}
	defer contents.Close()
	data, err := io.ReadAll(io.LimitReader(contents, maxImageSize))
	kind := http.DetectContentType(data)
	if err != nil || fmt.Sprintf("%x", sha256.Sum256(data)) != b.Files[at].SHA256 || !strings.HasPrefix(kind, "image/") {
		return gone
	}
	w.Header().Set("Content-Type", kind)
	_, _ = w.Write(data)
	return nil
}

// showDisplay serves a figure that the block showed, which is part of its output.
func (c *Console) showDisplay(w http.ResponseWriter, r *http.Request) error {
	b, err := c.block(r)
	if err != nil {
		return err
	}
	contents, size, err := c.Fleet.Display(r.Context(), b, r.PathValue("name"))
	if err != nil {
		return err
	}
	defer contents.Close()
	w.Header().Set("Content-Disposition", "attachment")
	fleet.Send(w, contents, size)
	return nil
}

// decide sends the decision for the block in the URL, with the digest that was on its page.
func (c *Console) decide(w http.ResponseWriter, r *http.Request) (err error) {
	id := r.PathValue("id")
	reason := strings.TrimSpace(r.PostFormValue("reason"))
	next := url.Values{"after": {r.PostFormValue("after")}}
	switch r.PathValue("decision") {
	case signals.Approve:
		next.Set("approved", id)
		err = c.Client.Approve(r.Context(), id, signals.Decision{Digest: r.PostFormValue("digest"), Reason: reason})
	case signals.Deny:
		next.Set("denied", id)
		err = c.Client.Deny(r.Context(), id, reason)
	default:
		err = status.Error(codes.NotFound, "a block is approved or denied")
	}
	if err == nil {
		http.Redirect(w, r, "/console/next?"+next.Encode(), http.StatusSeeOther)
	}
	return err
}

// followBlock streams output that is already safe to show, and then says that the block has finished.
func (c *Console) followBlock(w http.ResponseWriter, r *http.Request) error {
	w.Header().Set("Content-Type", "text/event-stream")
	send := func(event, text string) {
		data, _ := json.Marshal(text)
		fmt.Fprintf(w, "event: %s\ndata: %s\n\n", event, data)
		_ = http.NewResponseController(w).Flush()
	}
	send("start", "")
	b, err := live.Follow(r.Context(), c.Client, c.Fleet, r.PathValue("id"), client.Following{}, func(p client.Piece) { send("output", display.Output(p.Text)) })
	if err == nil {
		send("finished", string(b.Status))
	}
	return nil // after a failure the stream just ends, and the browser asks again
}
