package audit

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/countersign/countersign/internal/apierror"
	"github.com/countersign/countersign/internal/config"
	"github.com/countersign/countersign/signals"
)

var sha256Text = regexp.MustCompile(`^([0-9a-fA-F]{64})?$`)

// ParseTime reads a date, an RFC 3339 time, or a duration that means so long ago. Empty is the zero time.
func ParseTime(text string) (time.Time, error) {
	if text == "" {
		return time.Time{}, nil
	}
	for _, layout := range []string{time.RFC3339, time.DateOnly, time.DateTime, "2006-01-02T15:04:05"} {
		if t, err := time.Parse(layout, text); err == nil {
			return t, nil
		}
	}
	if ago, err := config.ParseDuration(text); err == nil {
		return time.Now().Add(-ago), nil
	}
	return time.Time{}, fmt.Errorf("%.40q is not a time: give one in UTC such as 2026-03-01 or 2026-03-01T09:00:00Z, or an age such as 30d", text)
}

// ParseFilter reads a filter as the API, the console and the command line give it.
func ParseFilter(query url.Values) (Filter, error) {
	f := Filter{
		Person: query.Get("person"), Session: query.Get("session"), Status: signals.Status(strings.ToLower(query.Get("status"))),
		Agent: query.Get("agent"), File: query.Get("file"), FileHash: query.Get("sha256"), Text: strings.TrimSpace(query.Get("q")), Limit: 100,
	}
	var problems [6]error
	if f.Entries = query.Get("entries"); !slices.Contains([]string{"", AllEntries, OnlyEvents}, f.Entries) {
		problems[5] = errors.New("entries must be all or events")
	}
	f.Since, problems[0] = ParseTime(query.Get("since"))
	f.Until, problems[1] = ParseTime(query.Get("until"))
	number := func(name string) int64 {
		n, err := strconv.ParseInt(query.Get(name), 10, 32)
		if query.Has(name) && (err != nil || n < 0) {
			problems[2] = fmt.Errorf("%s must be a whole number", name)
		}
		return n
	}
	if f.Before = number("before"); query.Has("after") {
		f.After = new(number("after"))
	}
	if query.Has("limit") {
		f.Limit = int(number("limit"))
	}
	if f.Status != "" && (!slices.Contains(signals.Statuses(), f.Status) || !f.Status.Finished()) {
		problems[3] = fmt.Errorf("%.40q is not the status of a finished block, such as succeeded or denied", f.Status)
	}
	if !sha256Text.MatchString(f.FileHash) || len(f.Text) > signals.MaxText || len(strings.Fields(f.Text)) > 50 {
		problems[4] = errors.New("a file's hash is 64 hexadecimal digits, as sha256sum prints it, and a search is at most 50 words and 2 KiB")
	}
	if err := errors.Join(problems[:]...); err != nil {
		return f, apierror.Invalid("%v", err)
	}
	return f, nil
}
