package service

import (
	"context"
	"slices"
	"time"

	"github.com/countersign/countersign/internal/code"
	"github.com/countersign/countersign/internal/temporal"
	"github.com/countersign/countersign/signals"
)

// Attempts are a submitter's last few blocks before one, in the same session. The latest is first.
type Attempts []signals.Block

// Attempts returns those before a block, which are the same for its whole batch.
func (s *Service) Attempts(ctx context.Context, b signals.Block) (Attempts, error) {
	conditions := []string{
		temporal.Equals(signals.AttrSubmitter, b.SubmittedBy), "ExecutionStatus = 'Completed'",
		"StartTime < '" + b.SubmittedAt.UTC().Add(-time.Microsecond).Format(time.RFC3339Nano) + "'",
	}
	if signals.IsNamedSession(b.Session, b.ID) {
		conditions = append(conditions, temporal.Equals(signals.AttrSession, b.Session))
	}
	entries, _, err := list(ctx, s, temporal.Query(signals.BlockWorkflow, conditions...), Page{Size: 8}, anyEntry)
	if err != nil {
		return nil, err
	}
	return s.Blocks(ctx, slices.DeleteFunc(entries, func(e signals.Entry) bool {
		return e.Status == signals.Skipped || slices.Contains(signals.BatchIDs(b), e.ID)
	}))
}

// RevisedBy returns the attempt that a block plainly revises, or nil. That is the most similar in its language, unless that one succeeded.
func (attempts Attempts) RevisedBy(b signals.Block) (previous *signals.Block) {
	isShell := func(language string) bool { return language == "sh" || language == "bash" }
	best := code.PlainRevision
	for _, candidate := range attempts {
		sameLanguage := candidate.Language == b.Language || isShell(candidate.Language) && isShell(b.Language)
		// An older attempt must be much the closer, since the latest has the error that matters.
		if similarity := code.Similarity(candidate.Code, b.Code); sameLanguage && similarity >= best {
			previous, best = &candidate, similarity+0.15
		}
	}
	if previous != nil && previous.Status == signals.Succeeded {
		return nil
	}
	return previous
}
