package mcp

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/countersign/countersign/internal/apierror"
	"github.com/countersign/countersign/internal/client"
	"github.com/countersign/countersign/internal/code"
	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/internal/outcome"
	"github.com/countersign/countersign/signals"
)

type runInput struct {
	Language       string  `json:"language" jsonschema:"The language, such as python or sh."`
	Code           string  `json:"code" jsonschema:"The whole program. Print what you want to see."`
	Session        string  `json:"session,omitempty" jsonschema:"A name of your choice. Blocks with the same name share files and installed packages. Without one, a block starts with no files."`
	TimeoutSeconds float64 `json:"timeout_seconds,omitempty" jsonschema:"The time limit, if the default is too short."`
	Origin         string  `json:"origin,omitempty" jsonschema:"For the person who approves: why you want this run, and where the code came from."`
}

type blockInput struct {
	ID string `json:"id" jsonschema:"The ID that run_code returned."`
}

type waitInput struct {
	blockInput
	WaitSeconds *float64 `json:"wait_seconds,omitempty" jsonschema:"How long to wait, up to 50. Leave it out, for as long as your client is known to allow."`
}

type outputInput struct {
	blockInput
	Stream string `json:"stream,omitempty" jsonschema:"stdout or stderr, exactly as it was written. Leave it out to read both."`
	textRange
}

// within returns what a call gives in time, or else what latest holds by then. The call goes on until its own context ends.
func within[T any](limit time.Duration, call func(latest func(T)) (T, error)) (T, error) {
	type answer struct {
		value T
		err   error
	}
	var latest atomic.Pointer[answer]
	latest.Store(&answer{err: errors.New("the server is slow to answer: make the same call again, which is safe")})
	done := make(chan struct{})
	go func() {
		defer close(done)
		value, err := call(func(value T) { latest.Store(&answer{value: value}) })
		latest.Store(&answer{value, err})
	}()
	select {
	case <-done:
	case <-time.After(limit):
	}
	a := latest.Load()
	return a.value, a.err
}

func (t caller) run(ctx context.Context, in runInput) (any, error) {
	request := client.Request{
		Blocks: []code.Block{{Language: in.Language, Code: in.Code}}, Session: in.Session,
		Timeout: display.Seconds(min(max(in.TimeoutSeconds, -1), 1e6)), Origin: display.Cut(in.Origin, signals.MaxText),
	}
	in.Language, in.Origin = code.Language(in.Language), "" // a model words its reasons anew each time
	encoded, _ := json.Marshal([]any{in, t.Profile})        // it came as JSON
	content := fmt.Sprintf("mcp %x", sha256.Sum256(encoded))
	began := time.Now()
	b, err := within(min(max(t.Wait, ShortWait), minuteWait), func(latest func(signals.Block)) (signals.Block, error) {
		// A dropped transport must not leave a submission half made.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), minuteWait)
		defer cancel()
		request.Profile = t.profileFor(ctx, in.Session)
		for {
			key, unfinished, err := t.nextKey(ctx, content)
			if err != nil || unfinished.ID != "" {
				return unfinished, err
			}
			if id, err := t.client.NewID(ctx, key); err == nil {
				latest(signals.Block{ID: id, Status: signals.Preparing}) // as it may be for long, behind a pull
			}
			request.Key = key
			blocks, err := t.client.Submit(ctx, request)
			if apierror.IsConflict(err) {
				continue // the same code came in at the same moment, with other words
			} else if len(blocks) == 0 || err != nil && ctx.Err() == nil {
				return signals.Block{}, err
			}
			return blocks[0], nil
		}
	})
	// A model hears at once of a block that it may want to withdraw.
	mayFail := slices.ContainsFunc(b.Hints, func(hint string) bool { return strings.HasPrefix(hint, display.FailureHint) })
	if t.Wait -= time.Since(began); err == nil && t.isPatient && t.Wait > ShortWait && !b.Status.Finished() && !mayFail {
		return t.wait(ctx, waitInput{blockInput: blockInput{b.ID}})
	}
	return t.result(ctx, b, err)
}

// nextKey returns the unfinished block with this content, if there is one, and otherwise the key for a new one.
// The submissions of one content are numbered, so every process finds the same answer with no state of its own.
func (t caller) nextKey(ctx context.Context, content string) (key string, unfinished signals.Block, err error) {
	var last signals.Block
	used, free := 0, 0 // the highest number known to be used, and the lowest known to be free
	for free != used+1 {
		try := (used + free) / 2
		if free == 0 {
			try = 2*used + 1
		}
		id, err := t.client.NewID(ctx, fmt.Sprint(content, " ", try))
		if err != nil {
			return "", unfinished, err
		}
		if b, err := t.client.Get(ctx, id); apierror.IsNotFound(err) {
			free = try
		} else if err != nil {
			return "", unfinished, err
		} else {
			used, last = try, b
		}
	}
	if !last.Status.Finished() {
		unfinished = last
	}
	return fmt.Sprint(content, " ", free), unfinished, nil
}

func (t caller) wait(ctx context.Context, in waitInput) (any, error) {
	wait := t.Wait
	if in.WaitSeconds != nil {
		wait = display.Seconds(min(max(*in.WaitSeconds, 0), minuteWait.Seconds()))
	}
	defer t.reportProgress(ctx, in.ID)()
	b, err := within(max(wait, ShortWait), func(latest func(signals.Block)) (signals.Block, error) {
		// The wait leaves a moment for the last look, and for fetching figures.
		until := time.Now().Add(wait - min(wait/10, 200*time.Millisecond))
		b, err := t.client.GetPatiently(ctx, in.ID)
		if err != nil || b.Status.Finished() {
			return b, err
		}
		latest(b)
		return t.client.WaitFor(ctx, in.ID, time.Until(until))
	})
	return t.result(ctx, b, err)
}

func (t caller) cancel(ctx context.Context, in blockInput) (any, error) {
	began := time.Now()
	if err := t.client.Cancel(ctx, in.ID); err != nil {
		return nil, err
	}
	t.Wait = min(t.Wait, minuteWait) - time.Since(began)
	return t.wait(ctx, waitInput{blockInput: in})
}

func (t caller) readOutput(ctx context.Context, in outputInput) (any, error) {
	b, err := t.client.Get(ctx, in.ID)
	if err != nil {
		return nil, err
	} else if !b.Status.Finished() {
		return nil, fmt.Errorf("the block is %s: call wait_for_result", b.Status)
	}
	streams := []string{in.Stream}
	if in.Stream == "" && b.StdoutDropped+b.StderrDropped == 0 {
		output, _ := display.ReadableOutput(b)
		return in.read(strings.NewReader(output))
	} else if in.Stream == "" {
		streams = outcome.StreamNames[:] // only the record of a short output says how they were interleaved
	} else if !slices.Contains(outcome.StreamNames[:], in.Stream) {
		return nil, errors.New("stream must be stdout or stderr")
	}
	var whole []io.Reader
	for _, stream := range streams {
		contents, err := t.client.OpenOutput(ctx, client.Output{Block: b.ID, Stream: stream})
		if err != nil {
			return nil, err
		}
		defer contents.Close()
		whole = append(whole, contents)
	}
	return in.read(io.MultiReader(whole...))
}
