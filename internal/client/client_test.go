package client

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/internal/code"
	"github.com/countersign/countersign/signals"
)

func serve(t *testing.T, handler http.HandlerFunc) (*Client, *httptest.Server) {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	c, err := Dial(Target{Address: server.URL, Token: "t"})
	require.NoError(t, err)
	return c, server
}

func TestASubmissionThatIsCutOffIsRepeatedUnderItsID(t *testing.T) {
	ids := make(chan string, 3)
	c, server := serve(t, func(w http.ResponseWriter, r *http.Request) {
		var body struct{ ID string }
		assert.NoError(t, json.NewDecoder(r.Body).Decode(&body))
		if ids <- body.ID; len(ids) < 3 {
			panic(http.ErrAbortHandler)
		}
		fmt.Fprintf(w, `{"blocks": [{"id": %q}]}`, body.ID)
	})
	request := Request{Blocks: []code.Block{{Language: "sh", Code: "true"}}}
	blocks, err := c.Submit(t.Context(), request)
	require.NoError(t, err)
	assert.Equal(t, slices.Repeat([]string{blocks[0].ID}, 3), []string{<-ids, <-ids, <-ids})

	server.Close()
	require.NoError(t, c.Close())
	_, err = c.Submit(t.Context(), request)
	require.ErrorContains(t, err, "the server does not answer", "a server that was never there is not waited for")
}

func TestAServerOfAnEarlierReleaseIsNamedAsTheCause(t *testing.T) {
	c, _ := serve(t, func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, `{"detail": "there is no route"}`, http.StatusNotFound)
	})
	_, _, err := c.Inbox(t.Context())
	require.ErrorContains(t, err, "earlier release")
}

func TestAListTakesPagesUpToItsLimit(t *testing.T) {
	c, _ := serve(t, func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, `{"entries": [{"id": "%s"}], "next_page": "%[1]sx"}`, r.FormValue("page"))
	})
	entries, more, err := c.List(t.Context(), Filter{}, 2)
	require.NoError(t, err)
	assert.Equal(t, []any{[]signals.Entry{{}, {ID: "x"}}, true}, []any{entries, more})
}

func TestNoNameLeadsToAnotherRoute(t *testing.T) {
	c, _ := serve(t, func(_ http.ResponseWriter, r *http.Request) { t.Error(r.URL) })
	for _, name := range []string{"", ".", "..", "../sessions/s", "a/../b"} {
		_, closeErr := c.CloseSession(t.Context(), name)
		_, _, getErr := c.GetFile(t.Context(), "s", name)
		_, usedErr := c.UsedFile(t.Context(), "b", name)
		for _, err := range []error{closeErr, getErr, usedErr, c.Cancel(t.Context(), name), c.Acknowledge(t.Context(), name), c.Resume(t.Context(), signals.HaltProfile, name)} {
			assert.Error(t, err, name)
		}
	}
}
