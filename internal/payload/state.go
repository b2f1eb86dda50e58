package payload

import (
	"encoding/json"
	"slices"
	"time"

	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/internal/outcome"
	"github.com/countersign/countersign/signals"
)

// State is a block with its output still as bytes, which always fits one payload.
type State struct {
	// Block has no Code, Stdout, Stderr or Output.
	Block  signals.Block  `json:"block"`
	Code   []byte         `json:"code"`
	Output outcome.Output `json:"output"`
	// UnreadApproval is set while an approval has arrived and the workflow is waiting for something else.
	UnreadApproval bool `json:"unread_approval,omitempty"`
}

// Whole returns the block with its code and output as text.
func (s State) Whole() signals.Block {
	b := s.Block
	b.Code = string(s.Code)
	b.Stdout, b.Stderr, b.Output = s.Output.Text()
	return b
}

// Abridged is Whole, cut to fit a payload.
func (s State) Abridged() signals.Block { return Abridge(s.Whole()) }

// Abridge cuts a block short if its JSON would come near Temporal's payload limit.
func Abridge(b signals.Block) signals.Block {
	const limit, kept = 500 << 10, 8 << 10
	if data, _ := json.Marshal(b); len(data) > limit {
		b.Abridged = true
		for _, text := range []*string{&b.Code, &b.Stdout, &b.Stderr, &b.Output} {
			*text = display.Cut(*text, kept)
		}
	}
	return b
}

// Summary is a block's memo: what a listing shows beyond the search attributes.
type Summary struct {
	Language string `json:"language"`
	Preview  string `json:"preview"`
	// Content is a hash of the submission, by which a repeated one is recognised.
	Content   string `json:"content"`
	Position  int    `json:"position,omitempty"`
	BatchSize int    `json:"batch_size,omitempty"`
}

// Conclude fills in a block from its result, which came at the given time. It returns the output, which stays as bytes.
func Conclude(b *signals.Block, r Result, at time.Time) outcome.Output {
	b.Status, b.Ran, b.Cause, b.Reason, b.FinishedAt = r.Status, r.Ran, r.Cause, r.Reason, &at
	if r.Ran == signals.RanNo {
		b.StartedAt = nil
	}
	b.Checkpoints, b.StartupFiles, b.Notice = r.Checkpoints, r.StartupFiles, r.Notice
	if r.Uses != nil {
		shown := b.Uses
		b.Uses = slices.Clone(*r.Uses)
		for i, use := range b.Uses {
			b.Uses[i].NotShown = !slices.ContainsFunc(shown, func(s signals.Use) bool { return s.Name == use.Name && s.SHA256 == use.SHA256 })
		}
	}
	listTraffic(b, r.Traffic)
	o := r.Outcome
	if o == nil {
		return outcome.Output{}
	}
	b.StartedAt, b.FinishedAt, b.FilesDropped = &o.StartedAt, &o.FinishedAt, o.FilesDropped
	b.StdoutDropped, b.StderrDropped = o.Output.Streams[outcome.Stdout].Dropped, o.Output.Streams[outcome.Stderr].Dropped
	if r.Status == signals.Succeeded || r.Status == signals.Failed {
		b.ExitCode = &o.ExitCode
	}
	for _, f := range o.Files {
		file := signals.File{Name: f.Name, Size: f.Size, SHA256: f.SHA256, Executable: f.Executable, Change: f.Change}
		if f.Modified != 0 {
			file.Modified = time.Unix(0, f.Modified).UTC()
		}
		b.Files = append(b.Files, file)
	}
	b.DeletedDropped = o.DeletedDropped
	for _, f := range o.Deleted {
		b.Deleted = append(b.Deleted, signals.File{Name: f.Name, Size: f.Size})
	}
	b.Unforeseen, b.DisplaysDropped = display.Unforeseen(*b), o.DisplaysDropped
	for _, d := range o.Displays {
		b.Displays = append(b.Displays, signals.File{Name: d.Name, Size: d.Size, SHA256: d.SHA256})
	}
	for _, f := range o.Folders {
		b.Folders = append(b.Folders, signals.Folder(f))
	}
	listTraffic(b, outcome.Traffic{Connections: o.Connections}) // from a backend that makes connections itself
	b.Usage = (*signals.Usage)(o.Usage)
	return o.Output
}

func listTraffic(b *signals.Block, t outcome.Traffic) {
	for _, c := range t.Connections {
		b.Connections = append(b.Connections, signals.Connection(c))
	}
	b.CallsDropped += t.CallsDropped
	for _, c := range t.Calls {
		if c.Path != "" {
			b.Requests = append(b.Requests, signals.Request{Service: c.Service, Method: c.Verb, Path: c.Path, Status: c.Status, Bytes: c.Count, Refused: c.Refused})
		} else {
			b.Statements = append(b.Statements, signals.Statement{Service: c.Service, Kind: c.Verb, Rows: c.Count, Refused: c.Refused})
		}
	}
}
