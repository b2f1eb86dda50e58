package azuretest

import (
	"encoding/json"
	"net/http"
)

// Variant selects among the forms that the service is reported to take. The zero value follows the specification.
type Variant struct {
	// Accepted answers an execution with 202, its final body and no location.
	Accepted bool
	// Running answers an execution with "Running", and gives its result when polled.
	Running bool
	// DollarID adds a "$id" member to answers, and NoID leaves out an execution's "id".
	DollarID, NoID bool
	// MaxOutput silently cuts each stream at this length, if less was not asked for.
	MaxOutput int
	// Result replaces every executionResult. NoResult leaves the member out.
	Result   json.RawMessage
	NoResult bool
	// FileType is a file's "type". Directory is its "directory", which nil leaves out.
	FileType  string
	Directory *string
	// MaxUpload is the largest upload in bytes. Zero means 128 MB.
	MaxUpload int64
	NextLink  NextLink
	Errors    ErrorShape
	// MissingIs404 reports a missing session as 404 rather than 400.
	MissingIs404 bool
	// LookupAllocates makes GET /session allocate a missing session.
	LookupAllocates bool
	// PoolFull is the status, 429 or 404, that refuses every new session. Zero means that there is room.
	PoolFull int
	// EgressEnabled and OtherEndpoint change what Resource Manager says of the pool.
	EgressEnabled, OtherEndpoint bool
}

// NextLink is how a list is paged.
type NextLink int

// The values of [NextLink].
const (
	LinkAbsent NextLink = iota
	LinkNull
	LinkPresent // one entry to a page
	LinkForeign // nextLink and Operation-Location lead to another server
)

// ErrorShape is the body of an error.
type ErrorShape int

// The values of [ErrorShape].
const (
	ErrorEnvelope ErrorShape = iota
	ErrorBare
	ErrorProblem
	ErrorEmpty
)

// What the service puts in stderr when it fails an execution itself.
const (
	TimedOut        = "Request timed out waiting for code execution to complete"
	Aborted         = "Execution aborted"
	KernelRestarted = "Kernel restarted"
	OutOfMemory     = "MemoryError"
)

// Fault is what goes wrong with a request.
type Fault struct {
	// After lets the request take effect first, so that only its response is affected.
	After bool

	// Status answers with that error. A 3xx redirects to another server.
	Status int
	// Drop closes the connection with no answer.
	Drop bool
	// Failed answers 200, with the status "Failed" and this stderr.
	Failed string
	// Error answers 200, with the status "Failed", no result, and this as its "error".
	Error string
	// ExpireToken refuses the current token from now on, with a claims challenge.
	ExpireToken bool
	// ReplaceSession destroys the session, as the end of its cooldown does.
	ReplaceSession bool
}

// Vary sets the forms that answers take from now on.
func (s *Server) Vary(v Variant) { s.locked(func() { s.variant = v }) }

// FailBlock applies a fault to the next execute request that carries a block.
func (s *Server) FailBlock(f Fault) { s.locked(func() { s.blockFault = &f }) }

// FailAll applies a fault to every request to the pool, until it is called with the zero Fault.
func (s *Server) FailAll(f Fault) { s.locked(func() { s.fault = f }) }

// Counts is what a server has seen.
type Counts struct {
	// BlocksSent counts the execute requests that carried a block, and BlocksRun those that reached an interpreter.
	BlocksSent, BlocksRun int
	// Sessions counts those alive, and Allocated all that there have been.
	Sessions, Allocated int
	// Tokens counts those that Credential handed out.
	Tokens int
	// Strays counts the requests that followed a redirect or a foreign link, or were meant for an unknown host.
	Strays int
}

// Counts returns the counts so far.
func (s *Server) Counts() (c Counts) {
	s.locked(func() {
		c = s.counts
		c.Sessions = len(s.sessions)
	})
	return c
}

// Identifiers returns every session identifier that was sent, for tests that look for leaks.
func (s *Server) Identifiers() (all []string) {
	s.locked(func() {
		for identifier := range s.seen {
			all = append(all, identifier)
		}
	})
	return all
}

// ReplaceSessions destroys every session. The next use of an identifier silently gets an empty one.
func (s *Server) ReplaceSessions() {
	for _, identifier := range s.Identifiers() {
		s.destroy(identifier)
	}
}

// applyFault applies a fault, and reports whether that answered the request.
func (c *call) applyFault(f Fault) bool {
	if f.ReplaceSession {
		c.destroy(c.identifier)
	}
	switch {
	case f.Drop:
		panic(http.ErrAbortHandler)
	case f.ExpireToken:
		c.ExpireToken()
		c.w.Header().Set("WWW-Authenticate", `Bearer error="insufficient_claims", claims="e30="`)
		c.w.WriteHeader(http.StatusUnauthorized)
	case f.Status/100 == 3:
		http.Redirect(c.w, c.r, c.foreign+c.r.URL.RequestURI(), f.Status)
	case f.Status != 0:
		// The message echoes both secrets, which a client must not pass on.
		c.w.Header().Set("Retry-After", "0")
		c.refuse(f.Status, "InjectedFault", c.r.URL.String()+" "+c.r.Header.Get("Authorization"))
	case f.Failed != "":
		c.answer(http.StatusOK, object{"identifier": c.identifier, "status": "Failed", "result": object{"stdout": "", "stderr": f.Failed}})
	case f.Error != "":
		c.answer(http.StatusOK, object{"identifier": c.identifier, "status": "Failed", "error": json.RawMessage(f.Error)})
	default:
		return false
	}
	return true
}
