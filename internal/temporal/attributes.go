package temporal

import (
	"context"
	"fmt"
	"time"

	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/api/operatorservice/v1"
	"go.temporal.io/api/workflowservice/v1"
	"go.uber.org/zap"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/internal/retry"
)

// missingAttributes finds out by using each, which takes no right beyond a worker's.
func (c *Conn) missingAttributes(ctx context.Context) (missing []string, err error) {
	for _, name := range payload.Attributes {
		_, err := c.Service().CountWorkflowExecutions(ctx, &workflowservice.CountWorkflowExecutionsRequest{Namespace: c.Namespace, Query: Query(payload.HostWorkflow, Equals(name, "none"))})
		if status.Code(err) == codes.InvalidArgument {
			missing = append(missing, name)
		} else if err != nil {
			return nil, fmt.Errorf("look for the search attribute %s: %s", name, status.Convert(err).Message())
		}
	}
	return missing, nil
}

// ensureAttributes registers the search attributes that the namespace lacks, or says how to.
func (c *Conn) ensureAttributes(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	missing, err := c.missingAttributes(ctx)
	if len(missing) == 0 {
		return err
	}
	request, command := &operatorservice.AddSearchAttributesRequest{Namespace: c.Namespace, SearchAttributes: map[string]enumspb.IndexedValueType{}}, ""
	for _, name := range missing {
		request.SearchAttributes[name] = enumspb.INDEXED_VALUE_TYPE_KEYWORD
		command += " --name " + name + " --type Keyword"
	}
	_, refusal := operatorservice.NewOperatorServiceClient(c.GRPC).AddSearchAttributes(ctx, request)
	// The cluster takes a moment to hear of them, and another process may have come first.
	giveUp := time.Now().Add(3 * time.Second)
	err = retry.Poll(ctx, func() (done bool, err error) {
		missing, err = c.missingAttributes(ctx)
		return len(missing) == 0 || refusal != nil && time.Now().After(giveUp), err
	})
	if err != nil {
		return err
	} else if len(missing) > 0 {
		return fmt.Errorf("the namespace %s lacks search attributes, and they could not be added (%s): have its administrator run `temporal operator search-attribute create --namespace %[1]s%[3]s`, or add them as Keywords in Temporal Cloud",
			c.Namespace, status.Convert(refusal).Message(), command)
	}
	c.Log.Info("the search attributes are registered", zap.String("namespace", c.Namespace))
	return nil
}
