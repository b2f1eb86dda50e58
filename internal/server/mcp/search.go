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
	"regexp"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/countersign/countersign/internal/client"
	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/internal/tree"
)

type searchInput struct {
	sessionInput
	Pattern string `json:"pattern" jsonschema:"A regular expression, matched against each line. Start it with (?i) to ignore case."`
	Path    string `json:"path,omitempty" jsonschema:"A folder or file, to search only that."`
	Glob    string `json:"glob,omitempty" jsonschema:"Search only files with such names, as in *.py or *.{js,ts}."`
}

const (
	maxPattern = 1000
	// maxLine is the longest line that is searched.
	maxLine = 1 << 20
)

var errEnoughMatches = errors.New("there are more matches")

// searchFiles reads a folder as one stream. It passes over binary files, and the folders of git and npm unless the path is in one.
func (t caller) searchFiles(ctx context.Context, in searchInput) (any, error) {
	pattern, err := regexp.Compile(in.Pattern)
	glob := path.Base(cmp.Or(in.Glob, "*"))
	if err != nil {
		return nil, fmt.Errorf("%.300w: the syntax is RE2's, which has no lookaround or backreference", err)
	} else if _, err := path.Match(glob, ""); err != nil || len(in.Pattern)+len(glob) > maxPattern {
		return nil, fmt.Errorf("glob must be a name such as *.py, and have at most %d bytes with the pattern", maxPattern)
	} else if _, err := t.client.Session(ctx, in.Session); err != nil {
		return nil, err
	}
	before, choices, _ := strings.Cut(glob, "{")
	choices, after, _ := strings.Cut(choices, "}")
	isChosen := func(name string) bool {
		return slices.ContainsFunc(strings.Split(choices, ","), func(choice string) bool {
			fits, _ := path.Match(before+choice+after, path.Base(name))
			return fits
		})
	}
	ctx, cancel := context.WithTimeout(ctx, min(max(t.Wait, ShortWait), minuteWait))
	defer cancel()
	var found strings.Builder
	search := func(name string, contents io.Reader) error {
		lines := bufio.NewScanner(transform.NewReader(contents, unicode.BOMOverride(transform.Nop)))
		lines.Buffer(nil, maxLine)
		for n := 1; lines.Scan() && bytes.IndexByte(lines.Bytes(), 0) < 0; n++ {
			if at := pattern.FindIndex(lines.Bytes()); at != nil && found.Len() > maxRead {
				return errEnoughMatches
			} else if at != nil {
				fmt.Fprintf(&found, "%s:%d: %s\n", display.Line(name), n, display.Text(display.Cut(lines.Text()[max(at[0]-150, 0):], 300)))
			}
		}
		if errors.Is(lines.Err(), bufio.ErrTooLong) {
			fmt.Fprintf(&found, "[%s was searched only up to a line of over 1 MiB.]\n", display.Line(name))
			return nil
		}
		return lines.Err()
	}
	root := workspaceName(in.Path)
	if archive, folderErr := t.client.GetFolder(ctx, in.Session, root, client.Version{}); folderErr == nil {
		defer archive.Close()
		err = tree.Read(archive, func(e tree.Entry, contents io.Reader) error {
			name := "/" + string(e.Name)
			if !isChosen(name) || strings.Contains(name, "/.git/") || strings.Contains(name, "/node_modules/") {
				return nil
			}
			return search(path.Join(root, name), contents)
		})
	} else if file, _, fileErr := t.client.GetFile(ctx, in.Session, root); fileErr == nil {
		defer file.Close()
		err = search(root, file)
	} else {
		return nil, readError(folderErr, in.Session, root)
	}
	if errors.Is(err, errEnoughMatches) || err != nil && ctx.Err() != nil {
		found.WriteString("[The search stopped early: give a narrower path or pattern for the rest.]")
	} else if err != nil {
		return nil, err
	}
	return cmp.Or(found.String(), "No line matches."), nil
}

type diffInput struct {
	Session string `json:"session,omitempty" jsonschema:"A session, for all that its blocks have changed since the uploads."`
	Path    string `json:"path,omitempty" jsonschema:"With session, the project's folder."`
	Block   string `json:"block,omitempty" jsonschema:"In place of session, a block's ID, for what that block changed."`
	textRange
}

func (t caller) diff(ctx context.Context, in diffInput) (any, error) {
	var body io.ReadCloser
	err := errors.New("give either session or block")
	if in.Block != "" {
		body, err = t.client.BlockDiff(ctx, in.Block)
	} else if in.Session != "" {
		body, err = t.client.SessionDiff(ctx, in.Session, workspaceName(in.Path), false)
	}
	if status.Code(err) == codes.PermissionDenied {
		return nil, errMayNotRead
	} else if err != nil {
		return nil, err
	}
	defer body.Close()
	contents := bufio.NewReader(body)
	if _, err := contents.Peek(1); errors.Is(err, io.EOF) {
		return "Nothing has changed.", nil
	}
	return in.read(contents)
}
