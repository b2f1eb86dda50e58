package door

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// admit refuses a submitter that has no room for so many more blocks, so that nobody can bury the overseers.
func (c call) admit(ctx context.Context, blocks int) error {
	if blocks > c.MaxPending {
		return invalid("the batch has %d blocks, and a submitter may have only %d unfinished ones (max_pending): submit fewer", blocks, c.MaxPending)
	}
	unfinished, err := c.Records.Unfinished(ctx, c.caller.Name, c.MaxPending-blocks)
	if err == nil && unfinished+blocks > c.MaxPending {
		err = status.Errorf(codes.ResourceExhausted, "%s has %d unfinished blocks, and the limit is %d, so nothing was submitted: wait for some to be decided, or cancel some", c.caller.Name, unfinished, c.MaxPending)
	}
	return err
}
