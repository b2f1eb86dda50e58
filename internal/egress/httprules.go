package egress

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

// cleanPath resolves the dots and doubled slashes in an escaped path, and keeps a slash at its end.
func cleanPath(escaped string) string {
	cleaned := path.Clean("/" + escaped)
	if cleaned != "/" && strings.HasSuffix(escaped, "/") {
		return cleaned + "/"
	}
	return cleaned
}

var errUnclearPath = errors.New("its path could mean another to the server, since it hides a dot, a backslash, ?, # or a control character")

// readings returns each way in which a server may read a clean path: decoded once, or more often.
func readings(escaped string) (all []string, err error) {
	const mostDecodings = 4
	for text := escaped; len(all) < mostDecodings; {
		decoded, err := url.PathUnescape(text)
		if len(all) > 0 && (decoded == text || err != nil && !stillEscaped.MatchString(text)) {
			return all, nil
		}
		folded := norm.NFKC.String(decoded)
		if err != nil || !utf8.ValidString(decoded) || strings.ContainsAny(folded, `\?#`) || strings.ContainsFunc(folded, unicode.IsControl) || dotSegment.MatchString(folded) {
			break
		}
		all, text = append(all, decoded), decoded
	}
	return nil, errUnclearPath
}

var (
	stillEscaped = regexp.MustCompile(`(?i)%(?:2e|2f|5c|25|u[0-9a-f]{4})`)
	// Some servers drop what follows a semicolon, and spaces and dots at a name's end.
	dotSegment = regexp.MustCompile(`/[. ]+(?:[/;]|$)`)
	// These would have the server act on another method, path or host than was checked.
	overridingHeader = regexp.MustCompile(`(?i)^(?:x[-_])?(?:(?:http[-_])?method(?:[-_]override)?|(?:original|rewrite|override)[-_].*|forwarded(?:[-_].*)?|host)$`)
	overridingField  = regexp.MustCompile(`(?i)(?:^|[&;"'\s=])[_. ]method\b`)
)

// maxScanned is how much of a body is searched for a field that overrides the method.
const maxScanned = 1 << 20

// check returns why a request is not allowed. It leaves the request with the path that was checked.
func (s *Service) check(r *http.Request) error {
	escaped := cleanPath(r.URL.EscapedPath())
	paths, err := readings(escaped)
	if err != nil {
		return err
	}
	r.URL = &url.URL{Scheme: s.url.Scheme, Host: s.url.Host, Path: paths[0], RawPath: escaped, RawQuery: r.URL.RawQuery}
	asked := url.URL{Host: r.Host}
	if to, _ := ParseDestination(net.JoinHostPort(asked.Hostname(), cmp.Or(asked.Port(), fmt.Sprint(s.to.Port)))); to != s.to {
		return errors.New("its Host header names another server")
	}
	for _, p := range paths {
		if !slices.ContainsFunc(s.rules, func(rule pathRule) bool {
			return (rule.method == r.Method || rule.method == "*") && rule.path.MatchString(p)
		}) {
			return errors.New("the service allows only " + strings.Join(s.Allow, ", "))
		}
	}
	for name := range r.Header {
		if overridingHeader.MatchString(name) {
			return errors.New("it has a header that overrides its method, path or host")
		}
	}
	start, err := io.ReadAll(io.LimitReader(r.Body, maxScanned))
	if err != nil {
		return errors.New("its body broke off")
	} else if len(start) > 0 {
		r.Body = struct {
			io.Reader
			io.Closer
		}{io.MultiReader(bytes.NewReader(start), r.Body), r.Body}
	}
	fields := []string{r.URL.RawQuery}
	if kind := strings.ToLower(r.Header.Get("Content-Type")); kind == "" || strings.Contains(kind, "form") || strings.Contains(kind, "json") {
		fields = append(fields, string(start))
	}
	for _, text := range fields {
		if overridingField.MatchString(escapeSequence.ReplaceAllStringFunc(text, unescaped)) {
			return errors.New("it has a field called _method, which overrides its method")
		}
	}
	return nil
}

var escapeSequence = regexp.MustCompile(`(?:%|\\u00)[0-9a-fA-F]{2}|\+`)

func unescaped(sequence string) string {
	text, _ := url.QueryUnescape(strings.Replace(sequence, `\u00`, "%", 1)) // it is well formed
	return text
}
