package azuretest

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strconv"
	"strings"
	"time"
)

const apiVersion = "2025-10-02-preview"

var validIdentifier = regexp.MustCompile(`^[A-Za-z0-9-]{4,128}$`)

type object = map[string]any

// call is one request, with the Variant that was set when it arrived.
type call struct {
	*Server
	Variant
	w          http.ResponseWriter
	r          *http.Request
	identifier string
	block      bool
}

func (s *Server) serve(w http.ResponseWriter, r *http.Request) {
	c := &call{Server: s, w: w, r: r, identifier: r.URL.Query().Get("identifier")}
	if r.URL.Path == poolPath+"/executions" {
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(body))
		c.block = bytes.Contains(body, []byte(`"# countersign: start\n`))
	}
	var fault Fault
	var authorised bool
	s.locked(func() {
		c.Variant = s.variant
		fault = s.fault
		authorised = r.Header.Get("Authorization") == "Bearer "+s.valid
		if c.identifier != "" {
			s.seen[c.identifier] = true
		}
		if c.block {
			s.counts.BlocksSent++
			if s.blockFault != nil {
				fault, s.blockFault = *s.blockFault, nil
			}
		}
	})
	switch {
	case !authorised:
		w.WriteHeader(http.StatusUnauthorized)
	case r.Host == managementHost:
		c.describePool()
	case fault.After:
		held := httptest.NewRecorder()
		c.w = held
		c.route()
		c.w = w
		if !c.applyFault(fault) {
			w.WriteHeader(held.Code)
			_, _ = held.Body.WriteTo(w)
		}
	default:
		if !c.applyFault(fault) {
			c.route()
		}
	}
}

func (c *call) route() {
	path, inPool := strings.CutPrefix(c.r.URL.Path, poolPath+"/")
	parts := strings.Split(path, "/")
	name := ""
	if len(parts) > 1 {
		name, parts[1] = parts[1], "*"
	}
	route := c.r.Method + " " + strings.Join(parts, "/")
	handle := map[string]func(){
		"GET metadata": c.metadata, "GET listSessions": c.listSessions, "GET session": c.getSession, "DELETE session": c.deleteSession,
		"POST executions": c.execute, "GET executions/*": func() { c.getExecution(name) },
		"POST files": c.upload, "GET files": c.listFiles, "GET files/*": func() { c.fileInfo(name) },
		"GET files/*/content": func() { c.download(name) }, "DELETE files/*": func() { c.deleteFile(name) },
	}[route]
	switch {
	case !inPool || handle == nil:
		c.refuse(http.StatusBadRequest, "SessionRequestNotSupported", "no such operation")
	case c.r.URL.Query().Get("api-version") != apiVersion:
		c.refuse(http.StatusBadRequest, "InvalidApiVersion", "unknown api-version")
	case path != "metadata" && path != "listSessions" && !validIdentifier.MatchString(c.identifier):
		c.refuse(http.StatusBadRequest, "SessionRequestValidationFailed", "bad identifier")
	default:
		handle()
	}
}

func (c *call) answer(status int, body object) {
	if c.DollarID {
		body["$id"] = "1"
	}
	if c.w.Header().Get("Content-Type") == "" {
		c.w.Header().Set("Content-Type", "application/json")
	}
	c.w.WriteHeader(status)
	_ = json.NewEncoder(c.w).Encode(body)
}

func (c *call) refuse(status int, code, message string) {
	switch c.Errors {
	case ErrorEnvelope:
		c.w.Header().Set("x-ms-error-code", code)
		c.answer(status, object{"error": object{"code": code, "message": message, "traceId": "0"}})
	case ErrorBare:
		c.answer(status, object{"code": code, "message": message})
	case ErrorProblem:
		c.w.Header().Set("Content-Type", "application/problem+json")
		c.answer(status, object{"type": "about:blank", "title": message, "status": status, "errors": object{}, "traceId": "0"})
	case ErrorEmpty:
		c.w.WriteHeader(status)
	}
}

// refuseMissing reports a missing session. It always includes the error code, since no report of the service shows
// this error without one.
func (c *call) refuseMissing() {
	if c.Errors != ErrorBare {
		c.Errors = ErrorEnvelope
	}
	if c.MissingIs404 {
		c.refuse(http.StatusNotFound, "NoSessionFoundError", "no session "+c.identifier)
	} else {
		c.refuse(http.StatusBadRequest, "SessionWithIdentifierNotFound", "no session "+c.identifier)
	}
}

func (c *call) page(member string, entries []object) {
	body := object{member: entries}
	switch query := c.r.URL.Query(); c.NextLink {
	case LinkNull:
		body["nextLink"] = nil
	case LinkForeign:
		body["nextLink"] = c.foreign + c.r.URL.RequestURI()
	case LinkPresent:
		skip, _ := strconv.Atoi(query.Get("skip"))
		skip = min(max(skip, 0), len(entries))
		body[member] = entries[skip:min(skip+1, len(entries))]
		if skip+1 < len(entries) {
			query.Set("skip", strconv.Itoa(skip+1))
			body["nextLink"] = "https://" + c.r.Host + c.r.URL.Path + "?" + query.Encode()
		}
	}
	c.answer(http.StatusOK, body)
}

func (c *call) metadata() {
	c.answer(http.StatusOK, object{
		"runtimes": []object{{"name": "python", "version": "3"}}, "preInstalledPackages": []object{{"name": "pip", "version": "24.0"}},
		"createdAt": "2025-01-01T00:00:00", "lastUpdatedAt": "2025-01-01T00:00:00", "jupyterKernel": object{"name": "python3"},
	})
}

func (c *call) describePool() {
	if c.r.Method != http.MethodGet || c.r.URL.Path != groupPath+"/providers/Microsoft.App/sessionPools/pool" || c.r.URL.Query().Get("api-version") != "2025-01-01" {
		c.refuse(http.StatusNotFound, "ResourceNotFound", "no such resource")
		return
	}
	endpoint, status := c.Endpoint, "EgressDisabled"
	if c.OtherEndpoint {
		endpoint = c.foreign + poolPath
	}
	if c.EgressEnabled {
		status = "EgressEnabled"
	}
	c.answer(http.StatusOK, object{"properties": object{"poolManagementEndpoint": endpoint, "sessionNetworkConfiguration": object{"status": status}}})
}

func (s *session) describe(identifier string) object {
	return object{"identifier": identifier, "etag": s.guid, "createdAt": s.created, "lastAccessedAt": time.Now(), "expireAt": time.Now().Add(5 * time.Minute)}
}

func (c *call) listSessions() {
	entries := []object{}
	c.locked(func() {
		for identifier, s := range c.sessions {
			entries = append(entries, s.describe(identifier))
		}
	})
	c.page("sessions", entries)
}

func (c *call) getSession() {
	if s := c.session(c.LookupAllocates); s != nil {
		c.answer(http.StatusOK, s.describe(c.identifier))
	}
}

func (c *call) deleteSession() {
	if c.session(false) != nil {
		c.destroy(c.identifier)
		c.w.WriteHeader(http.StatusNoContent)
	}
}
