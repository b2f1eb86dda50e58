package tree

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"regexp"
	"strconv"
	"time"
)

// Attributes are what a file keeps, besides its contents, when it is uploaded or downloaded.
type Attributes struct {
	// Modified is in Unix nanoseconds. Zero means that it is not known, and the copy then gets the present time.
	Modified   int64 `json:"modified,omitempty"`
	Executable bool  `json:"executable,omitempty"`
}

// Attributes returns those of an entry.
func (e Entry) Attributes() Attributes { return Attributes{e.Modified, e.Mode&0o100 != 0} }

// File returns the entry of a file that has the attributes.
func (a Attributes) File(name string, size int64) Entry {
	entry := Entry{Name: Name(name), Kind: File, Mode: 0o644, Modified: a.Modified, Size: size}
	if a.Executable {
		entry.Mode = 0o755
	}
	return entry
}

// AttributesOf returns those of contents that have a Stat method, as an open file and the result of [Attributes.Attach] do.
func AttributesOf(contents io.Reader) Attributes {
	if file, ok := contents.(interface{ Stat() (fs.FileInfo, error) }); ok {
		if info, err := file.Stat(); err == nil {
			return Entry{Mode: info.Mode(), Modified: info.ModTime().UnixNano()}.Attributes()
		}
	}
	return Attributes{}
}

// Attach returns contents that carry the attributes.
func (a Attributes) Attach(contents io.ReadCloser) fs.File { return attached{contents, a} }

type attached struct {
	io.ReadCloser
	attributes Attributes
}

func (f attached) Stat() (fs.FileInfo, error) {
	return f.attributes.File("", 0).Header().FileInfo(), nil
}

// HeaderPrefix starts the names of attributes in HTTP headers. In a query they have no prefix.
const HeaderPrefix = "Countersign-"

// Encode adds the attributes to an HTTP header or query.
func (a Attributes) Encode(to interface{ Set(name, value string) }, prefix string) {
	if sign, n := "", a.Modified; n != 0 {
		if n < 0 {
			sign, n = "-", -n
		}
		to.Set(prefix+"modified", fmt.Sprintf("%s%d.%09d", sign, n/1e9, n%1e9))
	}
	if a.Executable {
		to.Set(prefix+"executable", "true")
	}
}

var decimal = regexp.MustCompile(`^-?\d+(\.\d+)?$`)

// DecodeAttributes reads what [Attributes.Encode] wrote.
func DecodeAttributes(from interface{ Get(name string) string }, prefix string) (a Attributes, err error) {
	if text := from.Get(prefix + "modified"); text != "" {
		since, err := time.ParseDuration(text + "s") // a float would lose the nanoseconds
		if err != nil || !decimal.MatchString(text) {
			return Attributes{}, errors.New("modified must be the seconds since 1970, such as 1700000000.25, and before the year 2262")
		}
		a.Modified = int64(since)
	}
	if text := from.Get(prefix + "executable"); text != "" {
		if a.Executable, err = strconv.ParseBool(text); err != nil {
			return Attributes{}, errors.New("executable must be true or false")
		}
	}
	return a, nil
}
