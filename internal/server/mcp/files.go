package mcp

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/countersign/countersign/internal/code"
	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/signals"
)

const (
	// maxRead is the most bytes of text that one call returns, and of names in one page of a listing.
	maxRead  = 16 << 10
	pageSize = 200
)

type listInput struct {
	sessionInput
	Path   string `json:"path,omitempty" jsonschema:"A folder, to list only what is under it."`
	Offset int    `json:"offset,omitempty" jsonschema:"How many files to pass over: the next_offset of the last page."`
}

type readInput struct {
	Session string `json:"session,omitempty" jsonschema:"The session that has the file."`
	Block   string `json:"block,omitempty" jsonschema:"In place of session, the ID of a block that ran without one and wrote the file."`
	Path    string `json:"path" jsonschema:"The file's name in the workspace."`
	textRange
}

// textRange chooses part of a text.
type textRange struct {
	Line   int   `json:"line,omitempty" jsonschema:"The line to start at, counted from 1."`
	Lines  int   `json:"lines,omitempty" jsonschema:"The most lines to return."`
	Offset int64 `json:"offset,omitempty" jsonschema:"In place of line, the byte to start at."`
	Length int   `json:"length,omitempty" jsonschema:"The most bytes to return. The default, and the limit, is 16384."`
}

// workspaceName takes a name as a block would write it.
func workspaceName(name string) string {
	name, _ = code.InWorkspace(path.Clean(name) + "/")
	return path.Clean(name)
}

func (t caller) listFiles(ctx context.Context, in listInput) (any, error) {
	files, err := t.client.Files(ctx, in.Session)
	prefix := strings.TrimPrefix(workspaceName(in.Path)+"/", "./")
	files = slices.DeleteFunc(files, func(f signals.File) bool { return !strings.HasPrefix(f.Name+"/", prefix) })
	// Those nearest the top first, and those of tools last, so that the first page has the ones that matter.
	depth := func(f signals.File) int {
		name := "/" + f.Name
		return strings.Count(name, "/") + 100*(strings.Count(name, "/.")+strings.Count(name, "/node_modules/"))
	}
	slices.SortStableFunc(files, func(a, b signals.File) int { return depth(a) - depth(b) })
	from := min(max(in.Offset, 0), len(files))
	to := from
	for size := 0; to < min(len(files), from+pageSize) && size < maxRead/2; to++ {
		size += len(files[to].Name)
	}
	page := map[string]any{"files": files[from:to], "total": len(files)}
	if to < len(files) {
		page["next_offset"] = to
	}
	return page, err
}

var errMayNotRead = errors.New("you may not read these files: ask the user to have the operator set orchestrator_downloads = true in the profile, or hand you a session with --allow-downloads; " +
	"until then, print what you need from a block")

// readError words a failure to read a session's or a block's file for a model.
func readError(err error, owner, name string) error {
	switch status.Code(err) {
	case codes.PermissionDenied:
		return errMayNotRead
	case codes.NotFound:
		return fmt.Errorf("%.100q has no file %.300q: see list_sessions and list_files; for a figure that a block showed, give that block to read_file", owner, name)
	}
	return err
}

func (t caller) readFile(ctx context.Context, in readInput) (any, error) {
	open, owner := t.client.GetFile, in.Session
	if (in.Session == "") == (in.Block == "") {
		return nil, errors.New("give either session or block")
	} else if in.Block != "" {
		open, owner = t.client.GetOutput, in.Block
	}
	name := workspaceName(in.Path)
	body, size, err := open(ctx, owner, name)
	if err != nil && in.Block != "" {
		if shown, shownSize, displayErr := t.client.GetDisplay(ctx, in.Block, name); displayErr == nil {
			body, size, err = shown, shownSize, nil
		}
	}
	if err != nil {
		return nil, readError(err, owner, name)
	}
	defer body.Close()
	contents := bufio.NewReader(body)
	start, _ := contents.Peek(512) // a short file has less, and a failure comes again below
	if kind := imageType(start); kind != "" && size > maxImageFile {
		return nil, fmt.Errorf("the image is %s, and the limit is %s: have a block save a smaller copy", display.Bytes(size), display.Bytes(maxImageFile))
	} else if kind != "" {
		data, err := io.ReadAll(io.LimitReader(contents, maxImageFile))
		if err != nil {
			return nil, err
		}
		picture, err := imageContents(name, data)
		return &mcp.CallToolResult{Content: picture}, err
	}
	return in.read(transform.NewReader(contents, unicode.BOMOverride(transform.Nop)))
}

// read returns the chosen part of a text, and then says where it goes on.
func (r textRange) read(contents io.Reader) (string, error) {
	if r.Line < 0 || r.Lines < 0 || r.Offset < 0 || r.Length < 0 {
		return "", errors.New("line, lines, offset and length cannot be negative")
	}
	source := bufio.NewReader(contents)
	var part []byte
	var err error
	// These are the position of the next character.
	line, offset := 1, int64(0)
	for limit, lines := min(cmp.Or(r.Length, maxRead), maxRead), 0; r.Lines == 0 || lines < r.Lines; {
		var b byte
		if b, err = source.ReadByte(); err != nil {
			break
		}
		// It neither starts nor ends inside a character.
		chosen := line >= r.Line && offset >= r.Offset && (len(part) > 0 || utf8.RuneStart(b))
		if chosen && (len(part) >= limit && utf8.RuneStart(b) || len(part) >= limit+utf8.UTFMax) {
			_ = source.UnreadByte() // one has just been read
			break
		} else if chosen {
			part = append(part, b)
		}
		if offset++; b == '\n' {
			if line++; chosen {
				lines++
			}
		}
	}
	if err == nil {
		_, err = source.Peek(1)
	}
	text := strings.ToValidUTF8(string(part), "\ufffd")
	switch {
	case err != nil && !errors.Is(err, io.EOF):
		return "", err
	case bytes.IndexByte(part, 0) >= 0:
		return "", errors.New("it is neither text nor a PNG, JPEG, GIF or WebP image: have a block read it")
	case len(part) == 0:
		return fmt.Sprintf("[There is nothing there: the text has %d bytes, and ends in line %d.]", offset, line), nil
	case !utf8.Valid(part):
		text += "\n[The file is not in UTF-8, so some characters are shown as \ufffd. A block can read it in its own encoding.]"
	}
	if err == nil {
		text += fmt.Sprintf("\n[It goes on in line %d: call again with offset %d.]", line, offset)
	}
	return text, nil
}
