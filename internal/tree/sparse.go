package tree

import (
	"bytes"
	"errors"
	"io"
	"os"
)

// block is the unit in which a file system makes holes.
const block = 4096

var zeroBlock [block]byte

// NewBuffer returns a buffer for [CopySparse].
func NewBuffer() []byte { return make([]byte, 64*block) }

// CopySparse copies into a new file, and leaves a hole for each block of zeros. It returns the bytes read, and how many of
// those are in holes. With a nil file it only counts.
func CopySparse(to *os.File, from io.Reader, buffer []byte) (size, holes int64, err error) {
	for readErr := error(nil); readErr == nil; {
		filled := 0
		for filled < len(buffer) && readErr == nil { // io.ReadFull would hide whether the reader itself broke off
			var n int
			n, readErr = from.Read(buffer[filled:])
			filled += n
		}
		if readErr != nil && !errors.Is(readErr, io.EOF) {
			return size, holes, readErr
		}
		for start, at := 0, 0; start < filled; at += block {
			isHole := at+block <= filled && bytes.Equal(buffer[at:at+block], zeroBlock[:])
			if !isHole && at < filled {
				continue
			} else if to != nil {
				if _, err := to.WriteAt(buffer[start:min(at, filled)], size+int64(start)); err != nil {
					return size, holes, err
				}
			}
			if start = at + block; isHole {
				holes += block
			}
		}
		size += int64(filled)
	}
	if to != nil && holes > 0 {
		err = to.Truncate(size) // it may end in a hole
	}
	return size, holes, err
}
