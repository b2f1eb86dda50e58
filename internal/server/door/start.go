package door

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"strconv"
	"strings"

	commonpb "go.temporal.io/api/common/v1"
	enumspb "go.temporal.io/api/enums/v1"
	taskqueuepb "go.temporal.io/api/taskqueue/v1"
	"go.temporal.io/api/workflowservice/v1"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/countersign/countersign/internal/apierror"
	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/code"
	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/internal/temporal"
	"github.com/countersign/countersign/signals"
)

const maxLanguage = 64

// decode reads a single JSON object, and refuses fields that it does not know.
func decode(payloads *commonpb.Payloads, into any, example string) error {
	err := DecodeStrictly(temporal.First(payloads), into)
	if len(payloads.GetPayloads()) > 1 {
		err = errors.New("there is more than one value")
	}
	if err != nil {
		return apierror.Invalid("the input is not valid (%.120s): send one JSON object, such as %s", err, example)
	}
	return nil
}

// start keeps only the ID and the input. A caller's task queue, retry policy,
// schedule, timeouts, headers and display text would each weaken a promise.
func (c call) start(ctx context.Context, r *workflowservice.StartWorkflowExecutionRequest) error {
	if err := c.need("submit", auth.Orchestrator); err != nil {
		return err
	}
	if r.GetCronSchedule() != "" || r.GetWorkflowStartDelay().AsDuration() != 0 {
		return apierror.Invalid("Countersign starts no work later or on a schedule: submit each block when it is wanted")
	}
	switch r.GetWorkflowType().GetName() {
	case signals.BlockWorkflow:
		return c.startBlock(ctx, r)
	case signals.SessionWorkflow:
		return c.startSession(ctx, r)
	}
	return apierror.Invalid("the workflow type must be %s or %s", signals.BlockWorkflow, signals.SessionWorkflow)
}

func (c call) startRequest(id, workflowType string, input, memo any, attributes map[string]string) *workflowservice.StartWorkflowExecutionRequest {
	indexed := map[string]*commonpb.Payload{}
	for name, value := range attributes {
		if value != "" {
			indexed[name] = temporal.Payload(value)
		}
	}
	return &workflowservice.StartWorkflowExecutionRequest{
		Namespace: c.Namespace, WorkflowId: id, WorkflowType: &commonpb.WorkflowType{Name: workflowType},
		TaskQueue: &taskqueuepb.TaskQueue{Name: signals.TaskQueue}, Input: temporal.Payloads(input),
		Identity: c.caller.Name, RequestId: rand.Text(), WorkflowIdReusePolicy: enumspb.WORKFLOW_ID_REUSE_POLICY_REJECT_DUPLICATE,
		Memo:             &commonpb.Memo{Fields: map[string]*commonpb.Payload{payload.MemoKey: temporal.Payload(memo)}},
		SearchAttributes: &commonpb.SearchAttributes{IndexedFields: indexed},
	}
}

func (c call) startBlock(ctx context.Context, r *workflowservice.StartWorkflowExecutionRequest) error {
	id := r.GetWorkflowId()
	var s payload.Submission
	if err := decode(r.GetInput(), &s.Submission, `{"language": "python", "code": "print(1)"}`); err != nil {
		return err
	}
	if err := c.checkSubmission(id, s.Submission); err != nil {
		return err
	}
	s.Code = code.Normalize(s.Code)
	s.Language, s.Origin = c.Secrets.String(s.Language), c.Secrets.String(s.Origin)
	if len(s.Code) > signals.MaxCode {
		s.Code, s.Refused = "", signals.CauseBadCode
	} else if masked := c.Secrets.String(s.Code); masked != s.Code {
		s.Code, s.Refused = masked, signals.CauseSecret
	}
	// A client gives a hash of its whole batch, so that a key reused for a longer one is noticed at the first block.
	// The position and size are left out, as the first release's keys did not have them.
	unnumbered := s
	unnumbered.Position, unnumbered.BatchSize = 0, 0
	content := sha256.Sum256(append(temporal.Payload(unnumbered).GetData(), r.GetMemo().GetFields()[payload.MemoKey].GetData()...))
	summary := payload.Summary{Language: s.Language, Preview: code.Preview(s.Code), Content: fmt.Sprintf("%x", content[:16]), Position: s.Position, BatchSize: s.BatchSize}
	s.Signature = c.Signer.Sign(c.caller.Name, s.Statement(c.Namespace, id))
	refusal := c.checkBatch(ctx, id, s.Submission)
	if refusal == nil {
		refusal = c.startNew(ctx, id, s, summary)
	}
	// Even at its limit, a submitter may repeat what it has submitted.
	if code := status.Code(refusal); code != codes.AlreadyExists && code != codes.ResourceExhausted {
		return refusal
	}
	// Never AlreadyExists, on which an SDK would quietly hand back the other block.
	switch earlier, err := c.describe(ctx, temporal.Latest(id)); {
	case apierror.IsNotFound(err):
		return refusal
	case err != nil:
		return err
	case !c.owns(earlier):
		return apierror.Conflict("the ID %s is taken: choose another", id)
	case temporal.Memo[payload.Summary](earlier).Content != summary.Content:
		return apierror.Conflict("this key or ID was used before, for %s, with other content: use a new one for new code", id)
	default:
		c.reply.(*workflowservice.StartWorkflowExecutionResponse).RunId = earlier.GetExecution().GetRunId()
		return nil
	}
}

// checkBatch admits a batch as a whole with its first block, and each later block only after the one before it.
// So a batch is whole once its last block exists.
func (c call) checkBatch(ctx context.Context, id string, s signals.Submission) error {
	if s.Position == 0 && s.BatchSize == 0 {
		return c.admit(ctx, 1)
	} else if s.Position < 1 || s.Position > s.BatchSize || s.BatchSize > signals.MaxBatch {
		return apierror.Invalid(`"position" must be from 1 to "batch_size", which is at most %d`, signals.MaxBatch)
	} else if s.Position == 1 {
		return cmp.Or(c.checkName("ID of the batch's last block", signals.BatchID(id, s.BatchSize)), c.admit(ctx, s.BatchSize))
	}
	first, numbered := strings.CutSuffix(id, "-"+strconv.Itoa(s.Position))
	if !numbered || s.After != signals.BatchID(first, s.Position-1) {
		return apierror.Invalid(`the IDs of a batch's blocks must be ID, ID-2, ID-3 and so on, and each must name the one before it in "after"`)
	}
	earlier, err := c.find(ctx, temporal.Latest(s.After))
	if err == nil && !c.owns(earlier) {
		return temporal.NotFound(s.After)
	} else if err != nil {
		return err
	} else if temporal.Memo[payload.Summary](earlier).BatchSize != s.BatchSize {
		return c.admit(ctx, 1) // it was not counted with the block before it
	}
	// Until its batch is whole, a block ends only if it has given up waiting, or was cancelled.
	if temporal.Entry(earlier).Status.Finished() {
		if _, err := c.describe(ctx, temporal.Latest(id)); apierror.IsNotFound(err) {
			return apierror.Conflict("the batch %s was cut short and has ended, so nothing of it will run: submit it again with a new key", first)
		}
	}
	return nil
}

// startNew starts a block's workflow, having first made sure that it will get a receipt.
func (c call) startNew(ctx context.Context, id string, s payload.Submission, summary payload.Summary) error {
	if err := c.Records.Expect(ctx, id, c.caller.Name); err != nil {
		return err
	}
	return c.forward(ctx, c.startRequest(id, signals.BlockWorkflow, s, summary, map[string]string{
		signals.AttrStatus: string(signals.Preparing), signals.AttrSubmitter: c.caller.Name, signals.AttrSession: s.Session, signals.AttrProfile: s.Profile,
	}))
}

// checkSubmission refuses what could not be stored or searched. Prepare judges the rest.
func (c call) checkSubmission(id string, s signals.Submission) error {
	err := c.checkName("block ID", id)
	for _, name := range [][2]string{{"session name", s.Session}, {"profile name", s.Profile}, {`block ID in "after"`, s.After}} {
		if name[1] != "" {
			err = cmp.Or(err, c.checkName(name[0], name[1]))
		}
	}
	switch {
	case err != nil:
		return err
	case len(s.Language) > maxLanguage:
		return apierror.Invalid("the language is longer than %d bytes: give a tag such as python", maxLanguage)
	case len(s.Origin) > signals.MaxText:
		return apierror.Invalid("the origin is longer than %d bytes: shorten it", signals.MaxText)
	}
	return nil
}

func (c call) checkName(what, name string) error {
	if c.Secrets.In(name) {
		return apierror.Invalid("the %s holds a token or credential: choose another", what)
	} else if err := signals.CheckName(what, name); err != nil {
		return apierror.Invalid("%v", err)
	}
	return nil
}
