package door

import (
	"context"

	"google.golang.org/grpc/codes"

	"github.com/countersign/countersign/internal/apierror"
)

// admit refuses a submitter that has no room for so many more blocks, so that nobody can bury the overseers.
func (c call) admit(ctx context.Context, blocks int) error {
	if blocks > c.MaxPending() {
		return apierror.Invalid("the batch has %d blocks, and a submitter may have only %d unfinished ones (max_pending): submit fewer", blocks, c.MaxPending())
	}
	if c.Index.AtMost()+blocks <= c.MaxPending() {
		return nil
	}
	all, err := c.Index.Unfinished(ctx)
	if err != nil {
		return err
	}
	unfinished := 0
	for _, b := range all.Blocks {
		if b.Submitter == c.caller.Name {
			unfinished++
		}
	}
	if unfinished+blocks > c.MaxPending() {
		return apierror.New(codes.ResourceExhausted, "%s has %d unfinished blocks, and the limit is %d, so nothing was submitted: wait for some to be decided, or cancel some", c.caller.Name, unfinished, c.MaxPending())
	}
	return nil
}
