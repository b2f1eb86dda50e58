// Package patch writes the differences between files in the form that "git apply" takes.
package patch

import (
	"bufio"
	"bytes"
	"cmp"
	"compress/zlib"
	"crypto/sha1" //nolint:gosec // git names contents by it
	"encoding/binary"
	"fmt"
	"io"
	"strings"

	"github.com/aymanbagabas/go-udiff"

	"github.com/countersign/countersign/internal/tree"
)

// MaxText is the size of the largest file that is compared line by line. A larger one counts as binary.
const MaxText = 4 << 20

// Writer writes a patch.
type Writer struct {
	To *bufio.Writer
	// Open returns a plain file's contents.
	Open func(tree.Entry) (io.ReadCloser, error)
	// Binary includes the new contents of binary files. Otherwise those are only named.
	Binary bool
}

func gitMode(e tree.Entry) string {
	if e.Kind == tree.Link {
		return "120000"
	} else if e.Mode&0o100 != 0 {
		return "100755"
	}
	return "100644"
}

// quote writes a name as git does, so that any bytes in it stay one word.
func quote(name string) string {
	var text strings.Builder
	for _, b := range []byte(name) {
		if b == '"' || b == '\\' {
			text.WriteString(`\` + string(rune(b)))
		} else if b < ' ' || b >= 0x7f {
			fmt.Fprintf(&text, `\%03o`, b)
		} else {
			text.WriteByte(b)
		}
	}
	if text.String() != name || strings.Contains(name, " ") {
		return `"` + text.String() + `"`
	}
	return name
}

// File writes how one name changed. Each entry is a file, a link or, where there was none, the zero value.
func (w Writer) File(name string, old, now tree.Entry) error {
	if old.Kind != "" && now.Kind != "" && old.Kind != now.Kind {
		if err := w.File(name, old, tree.Entry{}); err != nil {
			return err
		}
		return w.File(name, tree.Entry{}, now)
	}
	from, to := quote("a/"+name), quote("b/"+name)
	fmt.Fprintf(w.To, "diff --git %s %s\n", from, to)
	switch {
	case old.Kind == "":
		from = "/dev/null"
		fmt.Fprintf(w.To, "new file mode %s\n", gitMode(now))
	case now.Kind == "":
		to = "/dev/null"
		fmt.Fprintf(w.To, "deleted file mode %s\n", gitMode(old))
	case gitMode(old) != gitMode(now):
		fmt.Fprintf(w.To, "old mode %s\nnew mode %s\n", gitMode(old), gitMode(now))
	}
	if old.SHA256 == now.SHA256 && old.Target == now.Target {
		return nil
	}
	before, wasText, err := w.text(old)
	if err != nil {
		return err
	}
	after, isText, err := w.text(now)
	switch {
	case err != nil:
	case wasText && isText:
		var hunks string
		hunks, err = udiff.ToUnified(from, to, before, udiff.Lines(before, after), udiff.DefaultContextLines)
		_, _ = w.To.WriteString(hunks) // the caller's Flush returns a failure
	case w.Binary:
		err = w.literal(old, now)
	default:
		fmt.Fprintf(w.To, "Binary files %s and %s differ\n", from, to)
	}
	return err
}

func (w Writer) copy(to io.Writer, e tree.Entry) error {
	if e.Kind != tree.File {
		_, err := io.WriteString(to, string(e.Target))
		return err
	}
	contents, err := w.Open(e)
	if err != nil {
		return err
	}
	defer contents.Close()
	_, err = io.Copy(to, contents)
	return err
}

func (w Writer) text(e tree.Entry) (text string, isText bool, err error) {
	if e.Size > MaxText {
		return "", false, nil
	}
	var contents bytes.Buffer
	err = w.copy(&contents, e)
	return contents.String(), bytes.IndexByte(contents.Bytes(), 0) < 0, err
}

// literal writes a file's new contents whole. Git checks both versions against their hashes.
func (w Writer) literal(old, now tree.Entry) error {
	var ids [2][sha1.Size]byte
	for i, e := range []tree.Entry{old, now} {
		if e.Kind == "" {
			continue
		}
		h := sha1.New() //nolint:gosec // as above
		fmt.Fprintf(h, "blob %d\x00", e.Size)
		if err := w.copy(h, e); err != nil {
			return err
		}
		h.Sum(ids[i][:0])
	}
	fmt.Fprintf(w.To, "index %x..%x\nGIT binary patch\nliteral %d\n", ids[0], ids[1], now.Size)
	lines := &base85Lines{to: w.To}
	compressed, _ := zlib.NewWriterLevel(lines, zlib.BestSpeed) // the level is valid
	if err := w.copy(compressed, now); err != nil {
		return err
	} else if err := compressed.Close(); err != nil {
		return err
	}
	return cmp.Or(lines.flush(), w.To.WriteByte('\n'))
}

// base85Lines writes git's lines of binary data, whose alphabet and padding differ from those of encoding/ascii85.
type base85Lines struct {
	to      *bufio.Writer
	pending []byte
}

const (
	lengthLetters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
	base85Digits  = "0123456789" + lengthLetters + "!#$%&()*+-;<=>?@^_`{|}~"
)

func (l *base85Lines) Write(p []byte) (int, error) {
	for _, b := range p {
		if l.pending = append(l.pending, b); len(l.pending) == len(lengthLetters) {
			if err := l.flush(); err != nil {
				return 0, err
			}
		}
	}
	return len(p), nil
}

func (l *base85Lines) flush() error {
	if len(l.pending) == 0 {
		return nil
	}
	line := append(l.to.AvailableBuffer(), lengthLetters[len(l.pending)-1])
	for padded := append(l.pending, 0, 0, 0); len(padded) >= 4; padded = padded[4:] {
		for group, weight := binary.BigEndian.Uint32(padded), uint32(85*85*85*85); weight > 0; weight /= 85 {
			line = append(line, base85Digits[group/weight%85])
		}
	}
	l.pending = l.pending[:0]
	_, err := l.to.Write(append(line, '\n'))
	return err
}
