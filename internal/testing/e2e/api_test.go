package e2e

import (
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/code"
	"github.com/countersign/countersign/internal/server/api"
	"github.com/countersign/countersign/internal/testing/testenv"
	"github.com/countersign/countersign/signals"
)

const openAPIFile = "../../../docs/openapi.json"

var updateOpenAPI = flag.Bool("update-openapi", false, "rewrite docs/openapi.json")

func TestThePublishedOpenAPIIsTheServers(t *testing.T) {
	document, err := api.OpenAPI()
	require.NoError(t, err)
	served, err := json.MarshalIndent(document, "", " ")
	require.NoError(t, err)
	if *updateOpenAPI {
		require.NoError(t, os.WriteFile(openAPIFile, append(served, '\n'), 0o644))
	}
	published, err := os.ReadFile(openAPIFile)
	require.NoError(t, err)
	assert.JSONEq(t, string(published), string(served), "run this test with -update-openapi")
}

type contents map[string]struct{ Schema *jsonschema.Schema }

// spec is the published document, with its references made to fit a lone schema.
type spec struct {
	Paths map[string]map[string]struct {
		Responses map[string]struct{ Content contents }
	}
	Components struct {
		Schemas   map[string]*jsonschema.Schema
		Responses map[string]struct{ Content contents }
	}
}

func loadSpec(t *testing.T) (s spec) {
	data, err := os.ReadFile(openAPIFile)
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal([]byte(strings.ReplaceAll(string(data), "#/components/schemas/", "#/$defs/")), &s))
	return s
}

// call sends a request to a route, and holds the answer to the published document.
func (w *world) call(s spec, token, route, path, body string, headers ...string) (int, string) {
	w.t.Helper()
	method, template, _ := strings.Cut(route, " ")
	request, err := http.NewRequestWithContext(w.ctx, method, w.server().Address+path, strings.NewReader(body))
	require.NoError(w.t, err)
	for headers = append(headers, "Authorization", "Bearer "+token); len(headers) > 0; headers = headers[2:] {
		request.Header.Set(headers[0], headers[1])
	}
	response, err := http.DefaultClient.Do(request)
	require.NoError(w.t, err)
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	require.NoError(w.t, err)

	promised := s.Paths[template][strings.ToLower(method)].Responses["200"].Content
	if response.StatusCode != http.StatusOK {
		promised = s.Components.Responses["Problem"].Content
	}
	content, documented := promised[response.Header.Get("Content-Type")]
	require.True(w.t, documented, "%s gave %d %s", route, response.StatusCode, response.Header.Get("Content-Type"))
	if content.Schema != nil {
		resolved, err := (&jsonschema.Schema{AllOf: []*jsonschema.Schema{content.Schema}, Defs: s.Components.Schemas}).CloneSchemas().Resolve(nil)
		require.NoError(w.t, err)
		var value any
		require.NoError(w.t, json.Unmarshal(answer, &value))
		assert.NoError(w.t, resolved.Validate(value), route)
	}
	return response.StatusCode, string(answer)
}

func TestEveryRouteWithEveryRole(t *testing.T) {
	t.Parallel()
	w, s := newWorld(t, "", ""), loadSpec(t)
	callers := []string{"none", "stranger", "auditor", "overseer", "operator", "owner"}
	token := map[string]string{
		"owner": w.token(auth.Orchestrator), "overseer": w.token(auth.Overseer), "operator": w.token(auth.Operator),
		"stranger": w.newToken("stranger", auth.Orchestrator), "auditor": w.newToken("auditor", auth.Auditor),
	}
	finished := w.run("sh", "echo x > f", "s", signals.Succeeded)
	lone := w.run("python", "open('f', 'w')\nclass Bold:\n    def _repr_html_(self): return '<b>8</b>'\ndisplay(Bold())", "", signals.Succeeded)
	halted := w.submitAs(w.dial(w.newToken("rogue", auth.Orchestrator)), one("python", "import os; os.setuid(0)", ""))[0]
	w.approve(halted)
	w.ends(halted, signals.Halted)
	toApprove, toDeny, toCancel := w.submit("sh", "true", ""), w.submit("sh", "true", ""), w.submit("sh", "true", "")
	w.run("sh", "echo true > f", "scripts", signals.Succeeded)
	usesScript := w.submit("sh", "sh f", "scripts")
	block, session := "/v1/blocks/"+finished.ID, "/v1/sessions/s"

	const everyone, readers = "stranger auditor overseer operator owner", "auditor overseer operator"
	tried := 0
	for _, c := range []struct{ route, path, body, allowed string }{
		{"POST /v1/blocks", "/v1/blocks", `{"markdown": "~~~sh\ntrue\n~~~"}`, "stranger owner"},
		{"GET /v1/blocks", "/v1/blocks", "", everyone},
		{"GET /v1/entries", "/v1/entries", "", everyone},
		{"GET /v1/inbox", "/v1/inbox", "", readers},
		{"GET /v1/blocks/{id}/previous", block + "/previous", "", readers + " owner"},
		{"GET /v1/blocks/{id}", block + "?wait=1", "", readers + " owner"},
		{"GET /v1/blocks/{id}/events", block + "/events", "", readers + " owner"},
		{"GET /v1/blocks/{id}/output", block + "/output?stream=stderr", "", readers + " owner"},
		{"GET /v1/idle-sessions", "/v1/idle-sessions?for=30d", "", "operator"},
		{"GET /v1/blocks/{id}/report", block + "/report?budget=100", "", readers + " owner"},
		{"GET /v1/blocks/{id}/displays/{name}", "/v1/blocks/" + lone.ID + "/displays/figure-1.html", "", readers + " owner"},
		{"GET /v1/blocks/{id}/export", block + "/export", "", readers},
		{"POST /v1/blocks/{id}/approve", "/v1/blocks/" + toApprove.ID + "/approve", `{"digest": "` + toApprove.Digest + `"}`, "overseer"},
		{"POST /v1/blocks/{id}/deny", "/v1/blocks/" + toDeny.ID + "/deny", "not JSON", "overseer"},
		{"POST /v1/blocks/{id}/cancel", "/v1/blocks/" + toCancel.ID + "/cancel", "", "overseer owner"},
		{"GET /v1/sessions", "/v1/sessions", "", everyone},
		{"PUT /v1/sessions/{name}", session, "", "owner"},
		{"GET /v1/sessions/{name}", session, "", readers + " owner"},
		{"GET /v1/sessions/{name}/files", session + "/files", "", readers + " owner"},
		{"PUT /v1/sessions/{name}/files/{path}", session + "/files/a/b", "x", "operator"},
		{"GET /v1/sessions/{name}/files/{path}", session + "/files/f", "", "operator"},
		{"PUT /v1/sessions/{name}/archive", session + "/archive?path=empty", "", "operator"},
		{"GET /v1/sessions/{name}/archive", session + "/archive?path=a", "", "operator"},
		{"GET /v1/blocks/{id}/files/{path}", "/v1/blocks/" + lone.ID + "/files/f", "", "operator"},
		{"GET /v1/sessions/{name}/log", session + "/log", "", readers + " owner"},
		{"GET /v1/sessions/{name}/diff", session + "/diff", "", "operator"},
		{"GET /v1/blocks/{id}/diff", block + "/diff", "", "overseer operator"},
		{"GET /v1/blocks/{id}/uses/{path}", "/v1/blocks/" + usesScript.ID + "/uses/f", "", "overseer operator"},
		{"POST /v1/blocks/{id}/undo", block + "/undo?dry_run=true", "", "overseer operator"}, // it would take back the operator's upload
		{"DELETE /v1/sessions/{name}/files/{path}", session + "/files/a/b", "", "operator"},
		{"POST /v1/sessions/{name}/undo", session + "/undo?step=2", "", "overseer operator"},
		{"POST /v1/sessions/{name}/move", session + "/move", `{"profile": "default"}`, "operator"},
		{"POST /v1/sessions/{name}/restart", session + "/restart", "", "operator owner"},
		{"POST /v1/sessions/{name}/recover", session + "/recover", "", "operator"},
		{"DELETE /v1/sessions/{name}", session, "", "operator owner"},
		{"GET /v1/profiles", "/v1/profiles", "", everyone},
		{"GET /v1/tags", "/v1/tags", "", everyone},
		{"GET /v1/hosts", "/v1/hosts", "", readers},
		{"GET /v1/alerts", "/v1/alerts", "", everyone},
		{"POST /v1/alerts/{id}/ack", "/v1/alerts/" + halted.ID + ".halted/ack", "", "operator"},
		{"GET /v1/halts", "/v1/halts", "", everyone},
		{"PUT /v1/halts/{scope}/{name}", "/v1/halts/submitter/stranger", `{"reason": "why"}`, "operator"},
		{"GET /v1/chain", "/v1/chain", "", readers},
		{"GET /v1/usage", "/v1/usage", "", readers},
		{"GET /v1/tokens", "/v1/tokens", "", "operator"},
		{"POST /v1/tokens/{name}/{action}", "/v1/tokens/new/add", `{"roles": ["auditor"]}`, "operator"},
		{"POST /v1/reload", "/v1/reload", "", "operator"},
		{"DELETE /v1/halts/{scope}/{name}", "/v1/halts/submitter/rogue", "", "operator"},
		{"GET /v1/receipts", "/v1/receipts", "", readers},
		{"DELETE /v1/histories", "/v1/histories?until=2000-01-01", "", "operator"},
		{"POST /v1/logins", "/v1/logins", "", readers},
		{"GET /v1/me", "/v1/me", "", everyone},
		{"GET /v1/openapi.json", "/v1/openapi.json", "", everyone},
	} {
		tried++
		for _, caller := range callers {
			want := []int{http.StatusForbidden}
			switch {
			case slices.Contains(strings.Fields(c.allowed), caller):
				want = []int{http.StatusOK}
			case caller == "none":
				want = []int{http.StatusUnauthorized}
			case caller == "stranger": // another's block or session is absent, or its name is taken
				want = append(want, http.StatusNotFound, http.StatusConflict)
			}
			code, answer := w.call(s, token[caller], c.route, c.path, c.body)
			assert.Contains(t, want, code, "%s as %s: %.200s", c.route, caller, answer)
			if caller == "stranger" && code == http.StatusOK {
				assert.NotRegexp(t, finished.ID+"|"+halted.ID+`|"owner":"orchestrator"`, answer, "%s shows another's work", c.route)
			}
		}
	}
	for _, methods := range s.Paths {
		tried -= len(methods)
	}
	assert.Zero(t, tried, "every documented route needs a row")
}

func TestTheAPIsLimitsAndPages(t *testing.T) {
	t.Parallel()
	w, s := newWorld(t, "max_pending = 3", ""), loadSpec(t)
	token := w.token(auth.Orchestrator)
	post := func(key, body string) (int, string) {
		return w.call(s, token, "POST /v1/blocks", "/v1/blocks", body, "Idempotency-Key", key)
	}
	for body, want := range map[string]int{
		"": 400, "{": 400, `{"cdoe": "x"}`: 400, `{"code": "x", "markdown": "y"}`: 400, `{"markdown": "~~~sh\ncut"}`: 400, `{"blocks": []}`: 400,
		`{"language": "sh", "code": "` + strings.Repeat("x", 4<<20) + `"}`: 413,
	} {
		code, answer := post("", body)
		assert.Equal(t, want, code, "%.40s: %s", body, answer)
	}
	for path, want := range map[string]int{"/v1/blocks?page=zzz": 400, "/v1/blocks?limit=NaN": 400, "/v1/sessions/%ff": 404, "/v1/blocks/x/cancel": 405, "/v1/absent": 404} {
		code, answer := w.call(s, token, "GET /v1/blocks", path, "")
		assert.Equal(t, want, code, "%s: %s", path, answer)
	}
	const body = `{"language": "sh", "code": "true"}`
	for n := range 3 {
		code, answer := post(fmt.Sprint(n), body)
		require.Equal(t, 200, code, answer)
	}
	testenv.Eventually(t, "all three are counted", func() bool {
		_, pending, _ := w.overseer.Inbox(w.ctx)
		return pending == 3
	})
	for key, want := range map[[2]string]int{{"new", body}: 429, {"0", body}: 200, {"0", `{"language": "sh", "code": "false"}`}: 409} {
		code, answer := post(key[0], key[1])
		assert.Equal(t, want, code, answer)
	}

	seen := map[string]bool{}
	for page, more := "", true; more; more = page != "" {
		_, answer := w.call(s, token, "GET /v1/blocks", "/v1/blocks?status=pending&limit=2&page="+page, "")
		var list struct {
			Blocks []signals.Block
			Next   string `json:"next_page"`
		}
		require.NoError(t, json.Unmarshal([]byte(answer), &list))
		require.LessOrEqual(t, len(list.Blocks), 2)
		for _, b := range list.Blocks {
			seen[b.ID] = true
			_, answer = w.call(s, token, "GET /v1/blocks/{id}", "/v1/blocks/"+b.ID+"?wait=0.05", "")
			assert.Contains(t, answer, `"status":"pending"`)
		}
		page = list.Next
	}
	assert.Len(t, seen, 3)
}

func TestTheDocumentedHTTPCommands(t *testing.T) {
	t.Parallel()
	testenv.Tool(t, "curl")
	w := newWorld(t, "", "")
	page, err := os.ReadFile("../../../docs/http.md")
	require.NoError(t, err)
	steps, _, err := code.ReadReply(string(page), []string{"sh"})
	require.NoError(t, err)
	require.Len(t, steps, 3)
	step := func(n int, id string) string {
		cmd := exec.CommandContext(w.ctx, "sh", "-ec", steps[n].Code)
		cmd.Env = append(os.Environ(), "COUNTERSIGN_ADDRESS="+w.server().Address, "COUNTERSIGN_TOKEN="+w.token(auth.Orchestrator), "ID="+id)
		output, err := cmd.CombinedOutput()
		require.NoError(t, err, "%s", output)
		return string(output)
	}
	var answer struct{ Blocks []signals.Block }
	require.NoError(t, json.Unmarshal([]byte(step(0, "")), &answer))
	b := answer.Blocks[0]
	assert.Contains(t, step(0, ""), b.ID)
	w.approve(b)
	assert.Contains(t, step(1, b.ID), `"stdout":"42\n"`)
	assert.Regexp(t, `(?s)event: output\ndata: .*"text":"42\\n".*event: finished\ndata: .*"status":"succeeded"`, step(2, b.ID))
}
