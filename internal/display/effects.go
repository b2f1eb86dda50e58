package display

import (
	"cmp"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/countersign/countersign/signals"
)

// IsAboutFiles reports whether effects of a kind have files as their targets.
func IsAboutFiles(kind signals.EffectKind) bool {
	return kind != signals.EffectRuns && kind != signals.EffectConnects && kind != signals.EffectUnknown
}

// EffectLine is one or more effects, in words. File and Line are those of the first.
type EffectLine struct {
	Text, File string
	Line       int
	// IsRisk is set if it may cost a file that exists.
	IsRisk bool
}

// Where names the line of code.
func (l EffectLine) Where() string {
	return strings.TrimPrefix(fmt.Sprintf("%s, line %d", Line(l.File), l.Line), ", ")
}

// EffectLines words a block's effects for a reader, the riskiest first. Each of the milder kinds gets one line.
func EffectLines(effects []signals.Effect, reader string) (lines []EffectLine) {
	const mostRisks, mostNamed = 8, 6
	verbs := map[signals.EffectKind]string{signals.EffectConnects: "Connects to", signals.EffectCreates: "Creates", signals.EffectRuns: "Runs", signals.EffectReads: "Reads"}
	risks := slices.DeleteFunc(slices.Clone(effects), func(e signals.Effect) bool { return verbs[e.Kind] != "" })
	for i, e := range risks {
		text := risk(e, reader)
		if i == mostRisks-1 && len(risks) > mostRisks {
			var rest []string
			for _, e := range risks[i:] {
				rest = append(rest, cmp.Or(e.Target, "what cannot be told"))
			}
			text = "May also change or delete " + someOf(rest, 3*mostNamed)
		}
		if i < mostRisks {
			lines = append(lines, EffectLine{Line(text), e.File, e.Line, true})
		}
	}
	for _, kind := range signals.EffectKinds() {
		var targets []string
		for _, e := range effects {
			target := e.Target
			if kind == signals.EffectRuns {
				target, _, _ = strings.Cut(target, " ")
			} else if kind == signals.EffectConnects && strings.HasPrefix(target, "*:") {
				target = "an address that is known only when it runs"
			}
			if e.Kind != kind || verbs[kind] == "" || slices.Contains(targets, target) {
				continue
			} else if targets = append(targets, target); len(targets) == 1 {
				lines = append(lines, EffectLine{File: e.File, Line: e.Line})
			}
			lines[len(lines)-1].Text = Line(verbs[kind] + " " + someOf(targets, mostNamed))
		}
	}
	return lines
}

func someOf(names []string, most int) string {
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}

func risk(e signals.Effect, reader string) string {
	if e.Kind == signals.EffectUnknown {
		return strings.Replace("Cannot tell what "+e.Target+" does: ", "what  does", "all that it does", 1) + e.Why
	}
	verb, target := "overwrite", e.Target
	if e.Kind == signals.EffectDeletes {
		verb = "delete"
	} else if e.Files > 0 {
		verb = "change"
	}
	if target == "." {
		target = "the whole workspace"
	}
	if e.Files > 0 {
		target += " (" + Count(e.Files, "file") + ")"
	}
	text := strings.ToUpper(verb[:1]) + verb[1:] + "s " + target
	if e.Maybe {
		text = "May " + verb + " " + target
	}
	if uploader := e.UploadedBy; uploader != "" {
		if uploader == reader {
			uploader = "you"
		}
		text += map[bool]string{true: ", with files that ", false: ", which "}[e.Files > 0] + uploader + " uploaded"
	}
	return text
}

// Summary is the lines that a block is shown with first, where they cannot be links.
func Summary(b signals.Block, reader string) (lines []string) {
	for _, line := range EffectLines(b.Effects, reader) {
		lines = append(lines, line.Text+" ("+line.Where()+")")
	}
	if len(b.Unforeseen) > 0 {
		lines = append([]string{NotForetold(b.Unforeseen)}, lines...)
	}
	if b.Effects != nil && b.Sandbox != nil && !b.Status.Finished() {
		for _, s := range b.Sandbox.Services {
			lines = append(lines, Service(s))
		}
		lines = append(lines, Undoing(b))
	}
	return lines
}

// NotForetold words a block's unforeseen changes.
func NotForetold(names []string) string {
	return Line("Not foretold: it changed or deleted " + someOf(names, 10))
}

// Undoing says whether a block can be undone, and what an undo would not reach.
func Undoing(b signals.Block) string {
	if b.Sandbox == nil {
		return ""
	}
	var beyond []string
	add := func(applies bool, what string) {
		if applies {
			beyond = append(beyond, what)
		}
	}
	add(b.Sandbox.Unsandboxed, "the host's own files")
	add(slices.ContainsFunc(b.Sandbox.Mounts, func(m string) bool { return strings.HasSuffix(m, "(writable)") }), "the writable mounts")
	add(len(b.Sandbox.Egress) > 0, "what it sends over the network")
	add(slices.ContainsFunc(b.Sandbox.Services, func(s signals.Service) bool { return s.Writable }), "what it writes to services")
	add(b.Sandbox.Notebook, "the notebook's variables")
	switch {
	case b.Undoable && len(beyond) == 0:
		return "It can be undone."
	case b.Undoable:
		return "Its changes to the session's files can be undone. An undo does not reach " + strings.Join(beyond, ", or ") + "."
	case signals.IsNamedSession(b.Session, b.ID) || b.Sandbox.WorkDir != "":
		return "It cannot be undone: its profile keeps no history of the workspace."
	case len(beyond) > 0:
		return "It starts with an empty workspace, and cannot be undone. It may affect " + strings.Join(beyond, ", and ") + "."
	}
	return "It starts with an empty workspace, so it has nobody's files to lose."
}

// Covers reports whether an effect's target names a file, or a folder above it.
func Covers(target, name string) bool {
	if target == "." || target == name || strings.HasPrefix(name, target+"/") {
		return true
	}
	expression := strings.NewReplacer(`\*\*`, ".*", `\*`, "[^/]*").Replace(regexp.QuoteMeta(target))
	fits, _ := regexp.MatchString("^(?s)"+expression+"(?:/|$)", name) // it fails only for a name that is not UTF-8
	return fits
}

// Unforeseen names the files that a finished block changed or deleted, though none of its effects said so. Tools' caches do not count.
func Unforeseen(b signals.Block) (names []string) {
	for _, f := range slices.Concat(b.Deleted, b.Files) {
		isCache := slices.ContainsFunc(strings.Split(f.Name, "/"), func(part string) bool { return part == "__pycache__" || strings.HasSuffix(part, "_cache") })
		foretold := slices.ContainsFunc(b.Effects, func(e signals.Effect) bool {
			return (e.Kind == signals.EffectChanges || e.Kind == signals.EffectDeletes) && Covers(e.Target, f.Name)
		})
		existed := f.Change == "changed" || slices.Contains(b.Deleted, f)
		if b.Effects != nil && existed && !foretold && !isCache && path.Base(path.Dir(f.Name)) != ".git" {
			names = append(names, f.Name)
		}
	}
	return names
}
