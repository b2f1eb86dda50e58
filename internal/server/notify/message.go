package notify

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"time"

	"github.com/countersign/countersign/internal/config"
	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/signals"
)

// item is a waiting block, a waiting batch or an open alert. Its exported fields hold nothing that an agent wrote.
type item struct {
	Event string `json:"event"`
	// Block is empty if its submitter chose the ID.
	Block     string            `json:"block,omitempty"`
	BatchSize int               `json:"batch_size,omitempty"`
	Kind      signals.AlertKind `json:"kind,omitempty"`
	Submitter string            `json:"submitter,omitempty"`
	Since     time.Time         `json:"since"`
	Reminder  bool              `json:"reminder,omitempty"`
	URL       string            `json:"url"`

	// key is the same for all blocks of a batch.
	key, profile string
	// alert is for the webhook.
	alert *signals.Alert
}

// generatedID matches the IDs that Countersign makes. With Temporal's own tools, a submitter can make an ID of any words.
var generatedID = regexp.MustCompile(`^([0-9a-f]{12}|[0-9a-f]{20})(-\d\d?)?$`)

func safeID(id string) string { return generatedID.FindString(id) }

func (i item) sentence() string {
	block := strings.TrimSpace("block " + i.Block)
	if i.Block == "" {
		block = "a block"
	}
	if i.Event != config.EventWaiting {
		text := "Alert: " + string(i.Kind)
		if i.Submitter != "" {
			text += fmt.Sprintf(", on %s from %s", block, i.Submitter)
		}
		return text + "."
	}
	if i.BatchSize > 1 {
		block = fmt.Sprintf("%s, in a reply of %d blocks,", block, i.BatchSize)
	}
	if i.Reminder {
		return fmt.Sprintf("Reminder: %s from %s has waited for %s.", block, i.Submitter, display.Age(time.Since(i.Since)))
	}
	return fmt.Sprintf("%s%s from %s awaits approval.", strings.ToUpper(block[:1]), block[1:], i.Submitter)
}

// maxItems is how many items one message names. It counts the rest.
const maxItems = 10

// message is the body of the format "json", and the source of the others.
type message struct {
	Text  string `json:"text"`
	URL   string `json:"url"`
	Items []item `json:"items"`
	More  int    `json:"more,omitempty"`
}

// fold makes one message of some items. The base is the server's address.
func fold(items []item, base string) message {
	m := message{Items: items[:min(len(items), maxItems)], More: max(len(items)-maxItems, 0), URL: items[0].URL}
	var lines []string
	for _, i := range m.Items {
		if lines = append(lines, i.sentence()); i.URL != m.URL {
			m.URL = base + "/console/"
		}
	}
	if m.More > 0 {
		lines = append(lines, fmt.Sprintf("And %d more.", m.More))
	}
	m.Text = strings.Join(lines, "\n")
	return m
}

// Test sends a message that says that it is a test. The base is the server's address.
func Test(ctx context.Context, to *config.Notify, base string) error {
	return message{Text: "This is a test of Countersign's notifications.", URL: base + "/console/", Items: []item{}}.send(ctx, to)
}

func (m message) send(ctx context.Context, to *config.Notify) error {
	const title, open = "Countersign", "Open the console"
	type object = map[string]any
	var body any = m
	switch to.Format {
	case config.FormatWebhook:
		body = m.Items[0].alert
	case config.FormatNtfy:
		return post(ctx, to, []byte(m.Text), http.Header{"Content-Type": {"text/plain; charset=utf-8"}, "X-Title": {title}, "X-Click": {m.URL}})
	case config.FormatSlack:
		// Names hold none of the three characters that Slack reserves: &, < and >.
		body = object{"text": m.Text + "\n<" + m.URL + "|" + open + ">", "unfurl_links": false, "unfurl_media": false}
	case config.FormatTeams:
		var paragraphs []object
		for line := range strings.SplitSeq(m.Text, "\n") {
			// Unlike a TextBlock, a TextRun is not read as Markdown.
			paragraphs = append(paragraphs, object{"type": "RichTextBlock", "inlines": []object{{"type": "TextRun", "text": line}}})
		}
		body = object{"type": "message", "attachments": []object{{
			"contentType": "application/vnd.microsoft.card.adaptive", "contentUrl": nil,
			"content": object{"type": "AdaptiveCard", "version": "1.2", "body": paragraphs, "actions": []object{{"type": "Action.OpenUrl", "title": open, "url": m.URL}}},
		}}}
	}
	data, err := json.Marshal(body)
	if err != nil {
		return err
	}
	return post(ctx, to, data, http.Header{"Content-Type": {"application/json"}})
}
