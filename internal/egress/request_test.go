package egress

import (
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// An empty destination means that the request is refused.
var requestLines = map[string]string{
	"CONNECT A.test.:443":               "a.test:443",
	"CONNECT [::1]:443":                 "[::1]:443",
	"GET http://a.test/x":               "a.test:80",
	"GET http://[::1]/":                 "[::1]:80",
	"GET http://b.test:80@a.test:8080/": "a.test:8080",
	"CONNECT a.test":                    "",
	"CONNECT a.test:0":                  "",
	"GET /x":                            "",
	"GET https://a.test/":               "",
	"GET http://2130706433/":            "",
}

func TestReadRequest(t *testing.T) {
	for line, want := range requestLines {
		req, err := readRequest(strings.NewReader(line + " HTTP/1.1\r\nHost: other.test\r\n\r\n"))
		if want == "" {
			require.Error(t, err, line)
			continue
		}
		require.NoError(t, err, line)
		require.Equal(t, want, req.to.String())
	}
}

func TestOnlyTheHeadIsLimited(t *testing.T) {
	long := strings.Repeat("a", 2*maxRequestHead)
	_, err := readRequest(strings.NewReader("CONNECT a.test:1 HTTP/1.1\r\nX: " + long + "\r\n\r\n"))
	require.Error(t, err)

	req, err := readRequest(strings.NewReader("CONNECT a.test:1 HTTP/1.1\r\n\r\n" + long))
	require.NoError(t, err)
	rest, err := io.ReadAll(req.rest)
	require.NoError(t, err)
	require.Len(t, rest, len(long))
}

func FuzzReadRequest(f *testing.F) {
	for line := range requestLines {
		f.Add(line + " HTTP/1.1\r\nHost: other.test\r\n\r\nmore")
	}
	f.Fuzz(func(t *testing.T, text string) {
		req, err := readRequest(strings.NewReader(text))
		if err != nil {
			return
		}
		// A destination has one spelling, which is safe to put in an alert.
		again, err := ParseDestination(req.to.String())
		require.NoError(t, err)
		require.Equal(t, req.to, again)
		require.Empty(t, strings.Trim(req.to.Host, "abcdefghijklmnopqrstuvwxyz0123456789._-:"))
	})
}
