// Package secret keeps credentials out of code, output, errors and logs.
//
// A secret is masked with as many asterisks as it has bytes, so offsets into
// masked output stay valid.
package secret

import (
	"bytes"
	"crypto/rand"
	"encoding/hex"
	"regexp"
	"slices"
	"sync"
)

// A Countersign token is recognised by its format, so even a worker, which holds none, masks them all.
const (
	tokenPrefix = "cst_"
	tokenDigits = 48
)

const (
	// MinLength keeps a trivial value from masking ordinary text.
	MinLength = 6
	// minPart is the shortest part of a secret that is masked where the rest was cut off.
	minPart = 8
	// maxSecrets limits the number of short-lived secrets, which grows as access tokens are refreshed. The oldest are
	// dropped first.
	maxSecrets = 256
)

var (
	wholeToken = regexp.MustCompile(tokenPrefix + `[0-9a-f]{48}`)
	tokenStart = regexp.MustCompile(`c(?:s(?:t(?:_[0-9a-f]{0,47})?)?)?$`)
)

// NewToken returns a fresh bearer token.
func NewToken() string {
	raw := make([]byte, tokenDigits/2)
	rand.Read(raw)
	return tokenPrefix + hex.EncodeToString(raw)
}

// Set holds the secrets of one process. The zero value and nil know only Countersign's tokens.
type Set struct {
	mu         sync.RWMutex
	permanent  [][]byte
	shortLived [][]byte
}

// Add holds a secret for the life of the process.
func (s *Set) Add(value string) { s.add(&s.permanent, value) }

// AddTemporary holds a short-lived secret, such as an access token, until many newer ones have come.
func (s *Set) AddTemporary(value string) {
	s.add(&s.shortLived, value)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.shortLived = s.shortLived[max(len(s.shortLived)-maxSecrets, 0):]
}

func (s *Set) add(list *[][]byte, value string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(value) >= MinLength && !slices.ContainsFunc(*list, func(held []byte) bool { return string(held) == value }) {
		*list = append(*list, []byte(value))
	}
}

func (s *Set) values() [][]byte {
	if s == nil {
		return nil
	}
	s.mu.RLock()
	defer s.mu.RUnlock()
	return slices.Concat(s.permanent, s.shortLived)
}

// Mask hides every whole secret in data, in place.
func (s *Set) Mask(data []byte) {
	// Find all before masking any, since secrets may overlap.
	spans := wholeToken.FindAllIndex(data, -1)
	for _, value := range s.values() {
		for from := 0; ; {
			at := bytes.Index(data[from:], value)
			if at < 0 {
				break
			}
			spans = append(spans, []int{from + at, from + at + len(value)})
			from += at + 1
		}
	}
	for _, span := range spans {
		fillAsterisks(data[span[0]:span[1]])
	}
}

// String returns text with every secret masked.
func (s *Set) String(text string) string {
	data := []byte(text)
	s.Mask(data)
	return string(data)
}

// In reports whether text holds a secret.
func (s *Set) In(text string) bool { return s.String(text) != text }

// MaskCut hides the parts of a secret that remain where the middle of a stream was dropped.
func (s *Set) MaskCut(head, tail []byte) {
	if n := s.Unfinished(head); n >= minPart {
		fillAsterisks(head[len(head)-n:])
	}
	// A token's end looks like any hexadecimal, so a run that may be one is masked too.
	n := min(len(tail)-len(bytes.TrimLeft(tail, "0123456789abcdefst_")), len(tokenPrefix)+tokenDigits-1)
	for _, value := range s.values() {
		for size := min(len(value)-1, len(tail)); size > n; size-- {
			if bytes.HasSuffix(value, tail[:size]) {
				n = size
			}
		}
	}
	if n >= minPart {
		fillAsterisks(tail[:n])
	}
}

// Unfinished returns how many bytes at the end of data could be the start of
// a secret. A stream holds them back until more arrives.
func (s *Set) Unfinished(data []byte) int {
	n := len(tokenStart.Find(data[max(len(data)-len(tokenPrefix)-tokenDigits, 0):]))
	for _, value := range s.values() {
		for size := min(len(value)-1, len(data)); size > n; size-- {
			if bytes.HasPrefix(value, data[len(data)-size:]) {
				n = size
			}
		}
	}
	return n
}

func fillAsterisks(data []byte) {
	for i := range data {
		data[i] = '*'
	}
}
