package console

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/countersign/countersign/internal/apierror"
	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/internal/runner/session"
	"github.com/countersign/countersign/internal/service"
	"github.com/countersign/countersign/signals"
)

// What a block's page says of files: before it runs, the code that it uses, and afterwards its changes.

const (
	// usedBudget bounds the bytes of a block's used files that its page shows, and diffLines its diff.
	usedBudget = 512 << 10
	diffLines  = 2000
	// hostPatience is how long a page waits for either.
	hostPatience = 5 * time.Second
)

// effectLine links to its line of code, if the page has that.
type effectLine struct {
	display.EffectLine
	Anchor string
}

// Anchor starts the IDs of the lines of the block's code.
func (v *blockView) Anchor() string { return "code-" + v.ID }

func effectLines(b signals.Block, reader string, used []usedFile) (lines []effectLine) {
	anchors := map[string]string{"": "code-" + b.ID}
	for _, file := range used {
		if file.Problem == "" {
			anchors[file.Name] = file.Anchor
		}
	}
	for _, line := range display.EffectLines(b.Effects, reader) {
		if lines = append(lines, effectLine{EffectLine: line}); anchors[line.File] != "" {
			lines[len(lines)-1].Anchor = fmt.Sprintf("%s-%d", anchors[line.File], line.Line-1)
		}
	}
	return lines
}

// usedFile is a file that a block would run.
type usedFile struct {
	Name, Anchor, Problem string
	Lines                 [][]span
	// Diff is what has changed in it Since then.
	Since string
	Diff  []span
}

func (c *Console) usedFiles(r *http.Request, b signals.Block) (files []usedFile) {
	ctx, cancel := context.WithTimeout(r.Context(), hostPatience)
	defer cancel()
	budget := int64(usedBudget)
	read := func(name string, earlier bool) (string, error) {
		d, err := c.Service.UsedFile(ctx, b, name, earlier)
		if err != nil {
			return "", err
		}
		defer d.Contents.Close()
		if d.Size > budget {
			return "", fmt.Errorf("it does not fit on this page: read it with `countersign show %s --uses`", b.ID)
		}
		text, err := io.ReadAll(d.Contents)
		budget -= d.Size
		return string(text), err
	}
	for _, use := range b.Uses {
		if use.Why == signals.UseOverwritten || use.SHA256 == "" {
			continue
		}
		file := usedFile{Name: use.Name, Anchor: "file-" + fingerprint([]string{b.ID, use.Name})}
		if use.Size > signals.MaxCode {
			file.Problem = "it is too large to read here"
		} else if text, err := read(use.Name, false); err != nil {
			file.Problem = apierror.Message(err)
		} else if file.Lines = highlight(strings.TrimPrefix(path.Ext(use.Name), "."), text); use.WrittenBy.Block != "" {
			if before, err := read(use.Name, true); err == nil && before != text { // or else that block created it
				file.Since, file.Diff = "it was uploaded", diffSpans(display.Diff(before, text))
			}
			if file.Diff != nil && use.Uploaded == "" {
				file.Since = "before block " + use.WrittenBy.Block
			}
		}
		files = append(files, file)
	}
	return files
}

func diffSpans(lines []string) (spans []span) {
	for _, line := range lines {
		spans = append(spans, span{map[byte]string{'+': "added", '-': "removed", '@': "hunk", 'd': "heading"}[(line + " ")[0]], line})
	}
	return spans
}

// changes is what a finished block did to files.
type changes struct {
	Files []changedFile
	Diff  []span
	Note  string
	// Last is the number of the session's latest step, if the caller can undo the block. Later names the steps that would go with it.
	Last  int
	Later string
}

type changedFile struct {
	signals.File
	URL          string
	IsUnforeseen bool
}

// changesOf returns nil for a block that changed nothing.
func (c *Console) changesOf(r *http.Request, b signals.Block) *changes {
	ctx, cancel := context.WithTimeout(r.Context(), hostPatience)
	defer cancel()
	all := &changes{}
	mayDownload := c.Service.MayDownload(ctx, signals.Session{Owner: b.SubmittedBy, Profile: b.Profile, Host: b.Host}) == nil
	for _, f := range b.Deleted {
		f.Change = "deleted"
		all.Files = append(all.Files, changedFile{File: f, IsUnforeseen: slices.Contains(b.Unforeseen, f.Name)})
	}
	for _, f := range display.HiddenLast(b.Files) {
		f.Change = cmp.Or(f.Change, "written")
		if all.Files = append(all.Files, changedFile{File: f, IsUnforeseen: slices.Contains(b.Unforeseen, f.Name)}); mayDownload {
			all.Files[len(all.Files)-1].URL = c.Logins.WithPass(r, "/console/blocks/"+b.ID+"/download/"+f.Name)
		}
	}
	if _, err := service.SessionOf(b); err == nil && b.Checkpoints != nil && b.Checkpoints.Before != b.Checkpoints.After && b.Sandbox.WorkDir == "" {
		c.addDiff(ctx, b, all)
		if callerOf(r).Has(auth.Overseer, auth.Operator) {
			c.addUndo(ctx, b, all)
		}
	}
	if len(all.Files)+len(all.Diff) == 0 {
		return nil
	}
	return all
}

func (c *Console) addDiff(ctx context.Context, b signals.Block, all *changes) {
	d, err := c.Service.BlockDiff(ctx, b)
	if err != nil {
		all.Note = "the diff is not shown: " + apierror.Message(err)
		return
	}
	defer d.Contents.Close()
	var lines []string
	reader := bufio.NewScanner(io.LimitReader(d.Contents, 8<<20))
	reader.Buffer(nil, 8<<20)
	for inHeader := false; len(lines) < diffLines && reader.Scan(); {
		line := reader.Text()
		inHeader = strings.HasPrefix(line, "diff --git ") || inHeader && !strings.HasPrefix(line, "@@")
		if !inHeader || !strings.HasPrefix(line, "index ") && !strings.HasPrefix(line, "--- ") && !strings.HasPrefix(line, "+++ ") {
			lines = append(lines, display.Source(display.Cut(line, 1000)))
		}
	}
	if all.Diff = diffSpans(lines); reader.Scan() || reader.Err() != nil {
		all.Note = fmt.Sprintf("the diff goes on: read all of it with `countersign diff %s`", b.ID)
	}
}

func (c *Console) addUndo(ctx context.Context, b signals.Block, all *changes) {
	steps, _ := c.Service.Steps(ctx, session.Selection{Session: b.Session}) // the note on the diff says what is wrong
	at := slices.IndexFunc(steps, func(s signals.Step) bool { return s.Block == b.ID })
	if at < 0 {
		return
	}
	// An undo returns to before a step, and so passes over all that came between.
	for i := len(steps) - 1; i > at; i-- {
		if undo := steps[i]; undo.Kind == signals.StepUndo && undo.Undid <= steps[at].Number {
			all.Note = fmt.Sprintf("it was undone by %s, at %s", undo.By, display.Time(undo.At))
			return
		} else if undo.Kind == signals.StepUndo {
			i -= undo.Number - undo.Undid
		}
	}
	all.Last, all.Later = steps[len(steps)-1].Number, display.StepNames(steps[at+1:])
}

// undo takes back the block in the address, or else a session's latest step. It refuses if there is a step that its page did not show.
func (c *Console) undo(w http.ResponseWriter, r *http.Request) error {
	ctx, block := r.Context(), r.PathValue("id")
	last, _ := strconv.Atoi(r.PostFormValue("last")) // no step has the number zero
	back := "/console/blocks/" + block
	undo := func(dryRun bool) (signals.Edit, error) { return c.Service.UndoBlock(ctx, block, dryRun) }
	if block == "" {
		s, err := c.shownSession(r)
		if err != nil {
			return err
		}
		back, undo = pathOf(s), func(dryRun bool) (signals.Edit, error) { return c.Service.Undo(ctx, s.Name, "", last, dryRun) }
	}
	if planned, err := undo(true); err != nil {
		return err
	} else if len(planned.Undone) == 0 || planned.Undone[len(planned.Undone)-1].Number != last {
		return apierror.Conflict("nothing was undone: the session's files have changed since this page was shown, so reload it")
	} else if _, err := undo(false); err != nil {
		return err
	}
	return redirect(w, r, back)
}
