package azure

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"
)

// serviceError is an error as the service words it: by itself, in an envelope, in two, or as an RFC 9457 problem.
type serviceError struct {
	Code, Message string
	Title, Detail string
	Errors        map[string][]string
	Details       []serviceError
	InnerError    *serviceError
	Error         json.RawMessage
}

// readError takes whatever it can from a body, which may be of any shape, or empty.
func readError(data []byte) (code, message string) {
	const maxEnvelopes, maxParts = 3, 4
	var e serviceError
	for range maxEnvelopes {
		e = serviceError{}
		if json.Unmarshal(data, &e.Message) != nil {
			_ = json.Unmarshal(data, &e) // a member of another type is passed over
		}
		if len(e.Error) == 0 || string(e.Error) == "null" {
			break
		}
		data = e.Error
	}
	parts := []string{cmp.Or(e.Message, e.Title), e.Detail}
	for _, problems := range e.Errors {
		parts = append(parts, problems...)
	}
	for _, detail := range e.Details {
		parts = append(parts, cmp.Or(detail.Message, detail.Code))
	}
	if e.InnerError != nil {
		parts = append(parts, cmp.Or(e.InnerError.Message, e.InnerError.Code))
	}
	parts = slices.DeleteFunc(parts, func(part string) bool { return part == "" })
	return e.Code, strings.Join(parts[:min(len(parts), maxParts)], "; ")
}
