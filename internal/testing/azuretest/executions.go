package azuretest

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"net/http"
	"strings"
	"time"
)

func (c *call) execute() {
	var request struct {
		CodeInputType, ExecutionType, Code       string
		TimeoutInSeconds, OutputStreamsMaxLength int
		Properties                               json.RawMessage
	}
	decoder := json.NewDecoder(c.r.Body)
	decoder.DisallowUnknownFields()
	err := decoder.Decode(&request)
	if err == nil && request.Properties != nil {
		c.refuse(http.StatusBadRequest, "SessionPropertiesMissing", "the fields belong at the top level")
		return
	}
	if err != nil || c.r.Header.Get("Content-Type") != "application/json" || request.TimeoutInSeconds < 1 || request.TimeoutInSeconds > 220 ||
		!strings.EqualFold(request.CodeInputType, "inline") || !strings.EqualFold(request.ExecutionType, "synchronous") || len(request.Code) > 100<<10 {
		c.refuse(http.StatusBadRequest, "SessionRequestValidationFailed", "bad execution")
		return
	}
	if strings.Contains(request.Code, c.Token) || strings.Contains(request.Code, c.identifier) {
		c.t.Error("the token or the session's identifier was sent into a session")
	}
	s := c.session(true)
	if s == nil {
		return
	}
	s.execMu.Lock()
	if c.block {
		c.locked(func() { c.counts.BlocksRun++ })
	}
	began := time.Now()
	ran := s.run(request.Code, time.Duration(request.TimeoutInSeconds)*time.Second)
	s.execMu.Unlock()

	limit := cmp.Or(request.OutputStreamsMaxLength, 4096)
	limit = min(limit, cmp.Or(c.MaxOutput, limit))
	result := object{
		"stdout": ran.Stdout[:min(len(ran.Stdout), limit)], "stderr": ran.Stderr[:min(len(ran.Stderr), limit)],
		"executionResult": ran.Value, "executionTimeInMilliseconds": time.Since(began).Milliseconds(),
	}
	if c.NoResult {
		delete(result, "executionResult")
	} else if c.Result != nil {
		result["executionResult"] = c.Result
	}
	id := cmp.Or(c.r.Header.Get("operation-id"), rand.Text())
	body := object{"id": id, "identifier": c.identifier, "status": ran.Status, "result": result}
	status := http.StatusOK
	if c.Running {
		s.results.Store(id, body)
		body = object{"id": id, "identifier": c.identifier, "status": "Running"}
		location := "/executions/" + id
		if c.NextLink == LinkForeign {
			location = c.foreign + location
		}
		c.w.Header().Set("operation-id", id)
		c.w.Header().Set("Operation-Location", location)
	}
	if c.NoID {
		delete(body, "id")
	}
	if c.Accepted {
		status = http.StatusAccepted
	}
	c.w.Header().Set("x-ms-session-guid", s.guid)
	c.answer(status, body)
}

func (c *call) getExecution(id string) {
	s := c.session(true)
	if s == nil {
		return
	}
	if body, ok := s.results.LoadAndDelete(id); ok {
		c.answer(http.StatusOK, body.(object))
	} else {
		c.refuse(http.StatusNotFound, "ExecutionNotFound", "no such execution")
	}
}
