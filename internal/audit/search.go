package audit

import (
	"context"
	"slices"
	"strings"

	"github.com/countersign/countersign/signals"
)

// searchWords returns what a search looks in, besides people's names: each of a block's words once, in lower case.
func searchWords(r Receipt, b signals.Block) string {
	texts := []string{r.Digest, r.CodeSHA256, r.Profile, b.Origin, b.DecisionReason, b.Code}
	if r.Denial != nil {
		texts = append(texts, r.Denial.Reason)
	}
	for _, file := range slices.Concat(r.Uploads, r.Files, r.Displays) {
		texts = append(texts, file.Name, file.SHA256, file.UploadedBy)
	}
	words := strings.Fields(strings.ToLower(strings.Join(texts, " ")))
	slices.Sort(words)
	return strings.Join(slices.Compact(words), " ")
}

// reindex renews the search words of some receipts that an older release wrote, which left out most of the code.
func (s *Store) reindex(ctx context.Context) error {
	var upTo int64
	if err := s.db.QueryRowContext(ctx, `SELECT reindex_up_to FROM progress`).Scan(&upTo); err != nil || upTo == 0 {
		return s.explain(err)
	}
	rows, err := s.Log(ctx, Filter{Before: upTo + 1, Limit: batch})
	if err != nil {
		return err
	}
	upTo = 0
	for _, row := range rows {
		upTo = row.Receipt.Seq - 1
		// A history that was pruned or is damaged keeps the words that it has.
		export, err := s.Export(ctx, row.Receipt.ID, row.Receipt.Run)
		if err != nil {
			continue
		}
		state, err := export.State()
		if err != nil {
			continue
		}
		words := searchWords(row.Receipt, state.Whole())
		if err := s.exec(ctx, `UPDATE catalog SET words = ? WHERE seq = ? AND words != ''`, words, row.Receipt.Seq); err != nil {
			return err
		}
	}
	return s.exec(ctx, `UPDATE progress SET reindex_up_to = ?`, upTo)
}
