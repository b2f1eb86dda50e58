package audit

import (
	"context"
	"math"

	"github.com/countersign/countersign/signals"
)

// Usage sums up, by submitter, the blocks that finished in a filter's period. A workflow that was reset counts once.
func (s *Store) Usage(ctx context.Context, f Filter) (map[string]*signals.AgentUsage, error) {
	until := int64(math.MaxInt64)
	if !f.Until.IsZero() {
		until = f.Until.UnixMilli()
	}
	rows, err := s.db.QueryContext(ctx, `SELECT submitter, status, count(*), total(waited), total(cpu) FROM catalog c
		WHERE finished >= ? AND finished < ? AND seq = (SELECT min(seq) FROM catalog WHERE block = c.block) GROUP BY 1, 2`, f.Since.UnixMilli(), until)
	if err != nil {
		return nil, s.explain(err)
	}
	defer rows.Close()
	all := map[string]*signals.AgentUsage{}
	for rows.Next() {
		var name string
		var status signals.Status
		var count int
		var waited, cpu float64
		if err := rows.Scan(&name, &status, &count, &waited, &cpu); err != nil {
			return nil, err
		} else if all[name] == nil {
			all[name] = &signals.AgentUsage{Submitter: name, Blocks: map[signals.Status]int{}}
		}
		u := all[name]
		u.Blocks[status], u.WaitedSeconds, u.CPUSeconds = count, u.WaitedSeconds+waited, u.CPUSeconds+cpu
	}
	return all, s.explain(rows.Err())
}
