package audit

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"

	historypb "go.temporal.io/api/history/v1"
	"go.temporal.io/api/temporalproto"

	"github.com/countersign/countersign/internal/payload"
)

// Export is a block's history, as Temporal's tools write and read it, with its receipt beside the events.
type Export struct {
	Events  []json.RawMessage `json:"events"`
	Receipt json.RawMessage   `json:"receipt"`
	// Recovered is the host's account of a block whose workflow was terminated, which the events therefore lack.
	Recovered json.RawMessage `json:"recovered,omitempty"`
}

// ErrNotExport means that a file is something else.
var ErrNotExport = errors.New("it is not a block's export: make one with `countersign audit export`")

// ParseExport reads an export, and refuses anything in it that its receipt would not cover.
func ParseExport(data []byte) (e Export, err error) {
	if json.Unmarshal(data, &e) != nil || len(e.Events) == 0 || len(e.Receipt) == 0 {
		return e, ErrNotExport
	}
	var parts map[string]json.RawMessage
	err = json.Unmarshal(data, &parts)
	if bytes.Equal(parts["recovered"], e.Recovered) {
		delete(parts, "recovered")
	}
	if err != nil || len(parts) != 2 || parts["events"] == nil || parts["receipt"] == nil {
		return e, errors.New(`it has keys other than "events", "receipt" and "recovered", so it was edited`)
	}
	return e, checkKeys(data)
}

func eventHash(event json.RawMessage) string { return hashOf(canonical(event))[:32] }

func (e Export) parse() (*historypb.History, blockHistory, error) {
	history := &historypb.History{}
	for i, raw := range e.Events {
		event := &historypb.HistoryEvent{}
		if err := (temporalproto.CustomJSONUnmarshalOptions{DiscardUnknown: true}).Unmarshal(raw, event); err != nil {
			return nil, blockHistory{}, fmt.Errorf("event %d cannot be read: %w", i+1, err)
		}
		history.Events = append(history.Events, event)
	}
	s := parseHistory(history)
	if len(e.Recovered) > 0 {
		s.recoveredHash = hashOf(canonical(e.Recovered))
		if err := json.Unmarshal(e.Recovered, &s.recovered); err != nil {
			return nil, s, fmt.Errorf("the recovered result cannot be read: %w", err)
		}
	}
	return history, s, nil
}

// State returns the block as its history records it.
func (e Export) State() (payload.State, error) {
	_, s, err := e.parse()
	if err != nil {
		return payload.State{}, err
	}
	return s.state(), nil
}
