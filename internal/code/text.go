// Package code reads a submission before anyone is asked about it: its text, the fenced
// blocks in a Markdown reply, and each block's language, file name and hints.
package code

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Normalize removes byte-order marks from the start and turns every line end into "\n".
func Normalize(s string) string {
	s = strings.TrimLeft(s, "\ufeff")
	return strings.ReplaceAll(strings.ReplaceAll(s, "\r\n", "\n"), "\r", "\n")
}

// Decode turns UTF-8, or UTF-16 with a byte-order mark, into normalised text. It guesses no other encoding: a wrong guess
// would change the code.
func Decode(data []byte) (string, error) {
	decoded, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), data) // it replaces what it cannot read
	text := Normalize(string(decoded))
	number := 0
	for line := range strings.Lines(text) {
		number++
		if strings.ContainsRune(line, 0) {
			return "", fmt.Errorf("line %d holds a NUL byte, so this is binary, UTF-32, or UTF-16 without a byte-order mark: save it as UTF-8", number)
		}
		if strings.ContainsRune(line, utf8.RuneError) && !utf8.Valid(data) {
			return "", fmt.Errorf("line %d is not UTF-8 (Windows-1252, Latin-1 or damaged UTF-16, perhaps): save it as UTF-8", number)
		}
	}
	return text, nil
}

// ReadText decodes at most limit bytes from r, and fails if there are more.
func ReadText(r io.Reader, limit int) (string, error) {
	data, err := io.ReadAll(io.LimitReader(r, int64(limit)+1))
	if pathErr, ok := errors.AsType[*os.PathError](err); ok {
		return "", pathErr.Err
	}
	if err != nil {
		return "", err
	}
	if len(data) > limit {
		return "", fmt.Errorf("it is larger than the limit of %d KiB", limit>>10)
	}
	return Decode(data)
}

// ReadFile is ReadText for the file at path. Its errors name the file.
func ReadFile(path string, limit int) (string, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	text, err := ReadText(f, limit)
	if err != nil {
		return "", fmt.Errorf("read %s: %w", path, err)
	}
	return text, nil
}
