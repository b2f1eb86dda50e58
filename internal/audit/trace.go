package audit

import (
	"fmt"
	"slices"
	"strings"

	"github.com/countersign/countersign/signals"
)

// TraceStep is a block that ran or, with no Block, an upload.
type TraceStep struct {
	Session string `json:"session"`
	Block   string `json:"block,omitempty"`
	// By submitted the block, or made the upload.
	By         string         `json:"by"`
	ApprovedBy string         `json:"approved_by,omitempty"`
	Status     signals.Status `json:"status,omitempty"`
	Files      []signals.File `json:"files"`
}

// Trace lists what led up to a file, in order: in each session that made it, every block that ran before, and the uploads
// that they were given. naming has the receipts that name the file's hash, and ofSession returns all of a session's.
func Trace(hash string, naming []Receipt, ofSession func(name string) ([]Receipt, error)) ([]TraceStep, error) {
	isIt := func(f signals.File) bool { return f.SHA256 == hash }
	var steps []TraceStep
	listed := map[string]bool{}
	uploads := map[string]map[signals.File]bool{}
	add := func(r Receipt, chosen func(signals.File) bool) {
		key := r.Session + "/" + r.lineage()
		if uploads[key] == nil {
			uploads[key] = map[signals.File]bool{}
		}
		for _, f := range r.Uploads {
			if chosen(f) && !uploads[key][f] {
				uploads[key][f] = true
				steps = append(steps, TraceStep{Session: r.Session, By: f.UploadedBy, Files: []signals.File{f}})
			}
		}
	}
	for _, maker := range naming {
		if !slices.ContainsFunc(maker.Files, isIt) {
			if maker.Ran != signals.RanNo {
				add(maker, isIt)
			}
			continue
		}
		earlier := []Receipt{maker}
		if maker.Session != "" {
			var err error
			if earlier, err = ofSession(maker.Session); err != nil {
				return nil, err
			}
		}
		slices.SortStableFunc(earlier, func(a, b Receipt) int { return a.FinishedAt.Compare(b.FinishedAt) })
		for _, r := range earlier {
			// The first release did not say when a session was restarted, so all its blocks under that name are listed.
			related := r.lineage() == maker.lineage() || r.lineage() == ""
			if r.Ran == signals.RanNo || !related || r.FinishedAt.After(maker.FinishedAt) || listed[r.ID] {
				continue
			}
			listed[r.ID] = true
			add(r, func(signals.File) bool { return true })
			step := TraceStep{Session: r.Session, Block: r.ID, By: r.SubmittedBy, Status: r.Status, Files: slices.Concat([]signals.File{}, r.Files, r.StartupFiles)}
			if r.Approvers != nil {
				step.ApprovedBy = strings.Join(r.Approvers.ApprovedBy, " and ")
			} else if r.Approval != nil && r.Approval.Signature != nil {
				step.ApprovedBy = r.Approval.Signature.Name
			}
			steps = append(steps, step)
		}
	}
	if len(steps) == 0 {
		return nil, fmt.Errorf("no block that ran made or was given a file with the hash %s: if it was edited since, trace the original", hash)
	}
	return steps, nil
}

func (r Receipt) lineage() string {
	if r.Checkpoints == nil {
		return ""
	}
	return r.Checkpoints.Lineage
}
