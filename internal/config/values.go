package config

import (
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/docker/go-units"

	"github.com/countersign/countersign/internal/code"
)

// Duration is a length of time, written like "90s", "30m" or "7d".
type Duration struct{ time.Duration }

// UnmarshalText reads a positive duration.
func (d *Duration) UnmarshalText(text []byte) error {
	parsed, err := ParseDuration(string(text))
	d.Duration = parsed
	return err
}

// ParseDuration reads a positive duration in Go's units, or in days.
func ParseDuration(text string) (time.Duration, error) {
	text = strings.ToLower(strings.ReplaceAll(text, " ", ""))
	d, err := time.ParseDuration(text)
	if days, ok := strings.CutSuffix(text, "d"); ok {
		if n, parseErr := strconv.ParseFloat(days, 64); parseErr == nil && n*24 < time.Duration(math.MaxInt64).Hours() {
			d, err = time.Duration(n*24*float64(time.Hour)), nil
		}
	}
	if err != nil || d <= 0 {
		return 0, errors.New(`write a positive duration with a unit, such as "90s", "30m" or "7d"`)
	}
	return d, nil
}

// Size is a number of bytes, written like "512MiB" or "2g". As in Docker, every unit is a power of 1024.
type Size struct{ Bytes int64 }

// UnmarshalText reads a positive size.
func (s *Size) UnmarshalText(text []byte) error {
	n, err := units.RAMInBytes(strings.TrimSpace(string(text)))
	if err != nil || n <= 0 {
		return errors.New(`write a positive size, such as "512MiB" or "2GiB"`)
	}
	s.Bytes = n
	return nil
}

// checker fills in defaults and validates settings. It keeps only the first error, which names the key in full.
type checker struct {
	dir    string
	prefix string
	err    error
}

func (c *checker) that(ok bool, key, format string, args ...any) {
	if !ok && c.err == nil {
		c.err = fmt.Errorf("%s%s %s", c.prefix, key, fmt.Sprintf(format, args...))
	}
}

func (c *checker) duration(key string, d *Duration, fallback, minimum, maximum time.Duration) {
	if d.Duration == 0 {
		d.Duration = fallback
	}
	c.that(d.Duration >= minimum && d.Duration <= maximum, key, "must be from %s to %s", minimum, maximum)
}

func (c *checker) size(key string, s *Size, fallback, minimum int64) {
	if s.Bytes == 0 {
		s.Bytes = fallback
	}
	c.that(s.Bytes >= minimum, key, "must be at least %s", units.BytesSize(float64(minimum)))
}

// path makes a path absolute. A relative path starts at the configuration file's folder, and "~/" is the home
// directory.
func (c *checker) path(path string) string {
	if rest, ok := strings.CutPrefix(path, "~/"); ok {
		if home, err := os.UserHomeDir(); err == nil {
			return filepath.Join(home, rest)
		}
	}
	if path == "" {
		return ""
	}
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(c.dir, path)
}

func (c *checker) file(key, path string, limit int) string {
	if path == "" {
		return ""
	}
	text, err := code.ReadFile(c.path(path), limit)
	c.that(err == nil, key, "cannot be read: %v", err)
	return text
}
