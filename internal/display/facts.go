package display

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/countersign/countersign/signals"
)

// Fact is one labelled line.
type Fact struct{ Label, Value string }

type factList []Fact

// add makes one line of the parts that are not empty, if there are any.
func (l *factList) add(label string, parts ...string) {
	parts = slices.DeleteFunc(slices.Clone(parts), func(part string) bool { return part == "" })
	if len(parts) > 0 {
		*l = append(*l, Fact{label, Line(strings.Join(parts, ", "))})
	}
}

// Lines makes facts of labels and values in turn, leaving out empty values.
func Lines(pairs ...string) []Fact {
	var facts factList
	for pair := range slices.Chunk(pairs, 2) {
		facts.add(pair[0], pair[1:]...)
	}
	return facts
}

// Table writes facts as text, with their values in a column.
func Table(facts []Fact) string {
	var text strings.Builder
	for _, fact := range facts {
		fmt.Fprintf(&text, "%-17s %s\n", fact.Label, fact.Value)
	}
	return text.String()
}

// when returns text if a condition holds, and otherwise "".
func when(condition bool, text string) string {
	if condition {
		return text
	}
	return ""
}

// shownFiles is how many files a line names before it counts the rest.
const shownFiles = 20

// Facts lists what there is to know about a block besides its code and output.
func Facts(b signals.Block) []Fact {
	var facts factList
	facts.add("Status", string(b.Status))
	facts.add("Reason", b.Reason)
	facts.add("Submitted", b.SubmittedBy+" at "+Time(b.SubmittedAt))
	facts.add("Origin (claimed)", b.Origin)
	facts.add("Session", b.Session)
	facts.add("Batch", when(b.BatchSize > 0, fmt.Sprintf("block %d of %d", b.Position, b.BatchSize)))
	facts.add("After", b.After)
	facts.add("Language", b.Language)
	facts.add("File", b.Filename)
	if b.Sandbox != nil {
		facts.add("Time limit", Seconds(b.TimeoutSeconds).String())
		facts = append(facts, Sandbox(*b.Sandbox)...)
	}
	facts.add("Uploads", Files(b.Uploads, 0))
	for _, use := range b.Uses {
		what := Bytes(use.Size)
		if use.LinksTo != "" {
			what = "a link to " + use.LinksTo
		}
		late := when(use.NotShown, "; it was written after this block was approved")
		facts.add(useLabels[use.Why], fmt.Sprintf("%s (%s), %s%s", use.Name, what, writer(use.WrittenBy), late))
	}
	facts.add("Uses", when(b.UsesDropped > 0, fmt.Sprintf("and %d more files", b.UsesDropped)))
	facts.add("Note", when(len(b.Uses) > 0, "the approval does not cover those files' contents, and the list can miss files that the code runs"))
	facts.add("Hints", strings.Join(b.Hints, "; "))
	facts.add("Digest", b.Digest)
	if b.Status == signals.Pending && b.ExpiresAt != nil {
		facts.add("Expires", Time(*b.ExpiresAt))
	}
	facts.add("Approvals", Approvals(b.Approvers))
	if len(b.Decisions) == 0 && b.DecidedBy != "" { // it was stored without them, or its workflow was terminated
		b.Decisions = []signals.Act{{By: b.DecidedBy, Act: "decided", Reason: b.DecisionReason, At: *cmp.Or(b.DecidedAt, &b.SubmittedAt)}}
	}
	for _, act := range b.Decisions {
		facts.add("Decided", strings.TrimSuffix(Act(act, b.Ran, b.Cause)+" at "+Time(act.At)+": "+act.Reason, ": "))
	}
	facts.add("Denied too late", b.LateDenial)
	for _, ignored := range b.Ignored {
		facts.add("Ignored", ignored)
	}
	if b.ExitCode != nil {
		facts.add("Exit code", strconv.Itoa(*b.ExitCode))
	}
	facts = append(facts, fileFacts(b)...)
	facts.add("Left start-up code", Files(b.StartupFiles, 0))
	for _, c := range b.Connections {
		facts.add("Connected to", fmt.Sprintf("%s (%s), %d×", c.Destination, c.Address, c.Count))
	}
	return append(facts, callFacts(b)...)
}

// Act words a decision on a block that ended in that way.
func Act(act signals.Act, ran signals.Ran, cause signals.Cause) string {
	if act.Act == "denied" && ran != signals.RanNo && cause == signals.CauseDenied {
		act.Act = "stopped"
	}
	return act.Act + " by " + act.By
}

// Approvals says how many of the approvals that a block needs it has, and who may give them. It is empty for nil.
func Approvals(a *signals.Approvers) string {
	if a == nil {
		return ""
	}
	text := fmt.Sprintf("%d of %d", len(a.ApprovedBy), a.Needed)
	if len(a.ApprovedBy) > 0 {
		text += " (" + strings.Join(a.ApprovedBy, ", ") + ")"
	}
	if len(a.Allowed) > 0 && len(a.ApprovedBy) < a.Needed {
		text += "; still needed from " + strings.Join(slices.DeleteFunc(slices.Clone(a.Allowed), func(name string) bool { return slices.Contains(a.ApprovedBy, name) }), " or ")
	}
	return text
}

// fileFacts lists what a block wrote, deleted and showed.
func fileFacts(b signals.Block) []Fact {
	unlisted := b.FilesDropped
	var folders, facts factList
	for _, f := range b.Folders {
		unlisted -= f.Files
		folders.add("Folder", fmt.Sprintf("%s/ (%d files, %s)", f.Name, f.Files, Bytes(f.Size)))
	}
	facts.add("Files", Files(b.Files, max(unlisted, 0)))
	return slices.Concat(facts, folders, Lines("Deleted", Files(b.Deleted, b.DeletedDropped), "Showed", Files(b.Displays, 0)))
}

// Sandbox describes a resolved profile.
func Sandbox(s signals.Sandbox) []Fact {
	var facts factList
	facts.add("Profile", s.Profile+" ("+s.Backend+")", when(s.Runtime != "", "runtime "+s.Runtime), when(s.Notebook, "notebook: variables persist"))
	facts.add("Image", s.Image+when(s.ImageID != "", fmt.Sprintf(" (%.19s)", s.ImageID)))
	network := cmp.Or(strings.Join(s.Egress, ", "), "none")
	if network == "*" {
		network = "any destination"
	}
	if len(s.Services) > 0 {
		network = strings.TrimPrefix(network+" and its services", "none and ")
	}
	facts.add("Network", network, when(s.Backend == "azure", "as the operator declares"))
	for _, service := range s.Services {
		facts.add("Service", Service(service))
	}
	facts.add("Limits", when(s.MemoryBytes > 0, Bytes(s.MemoryBytes)+" memory"), when(s.CPUs > 0, fmt.Sprintf("%g CPU", s.CPUs)),
		when(s.Processes > 0, fmt.Sprintf("%d processes", s.Processes)), when(s.WorkspaceBytes > 0, Bytes(s.WorkspaceBytes)+" workspace"))
	facts.add("Host folder", when(s.WorkDir != "", "the workspace is under "+s.WorkDir))
	facts.add("Mounts", s.Mounts...)
	facts.add("GPUs", s.GPUs)
	facts.add("Variables", s.Env...)
	return facts
}

// Warnings lists the ways in which a sandbox is weaker than an overseer may assume.
func Warnings(s *signals.Sandbox) (warnings []string) {
	switch {
	case s == nil:
		return nil
	case s.Unsandboxed:
		warnings = append(warnings, "UNSANDBOXED: this code runs on the host, with the worker's own rights, and nothing it does is detected.")
	case !s.Watched:
		warnings = append(warnings, "Attempts to leave this sandbox are not detected.")
	}
	if s.AddedBackend {
		if len(s.Egress) > 0 {
			warnings = append(warnings, "This backend does not block the network.")
		}
		warnings = append(warnings, "The operator added this backend. Countersign sets no memory, CPU or process limit there, and has not checked what the backend claims.")
	}
	return warnings
}

var useLabels = map[signals.UseWhy]string{signals.UseNamed: "Uses", signals.UseStartup: "Start-up code", signals.UseOverwritten: "Changed upload"}

// IsAboutUses reports whether a fact is about the files that may run with its block.
func IsAboutUses(f Fact) bool {
	return f.Label == "Note" || slices.Contains(slices.Collect(maps.Values(useLabels)), f.Label)
}

// WriterName names the block or upload that wrote a file.
func WriterName(w signals.Writer) string {
	switch {
	case w.Block != "":
		return "block " + w.Block
	case !w.At.IsZero():
		return "an upload by " + cmp.Or(w.UploadedBy, "an operator")
	}
	return "the profile's init command"
}

func writer(w signals.Writer) string {
	text := "from " + WriterName(w)
	if w.ApprovedBy != "" {
		text += ", approved by " + w.ApprovedBy
	}
	if len(w.Hints) > 0 {
		text += ", with the hints: " + strings.Join(w.Hints, "; ")
	}
	if len(w.Or) > 0 {
		text += " (or from " + strings.Join(w.Or, ", or ") + ")"
	}
	return text
}

// HiddenLast returns the files with the hidden ones, such as a repository's own, at the end.
func HiddenLast(list []signals.File) []signals.File {
	hidden := func(f signals.File) int { return min(strings.Count("/"+f.Name, "/."), 1) }
	return slices.SortedStableFunc(slices.Values(list), func(a, b signals.File) int { return hidden(a) - hidden(b) })
}

// Files names the first few of a list of files, and counts the rest and so many more.
func Files(list []signals.File, more int) string {
	var parts []string
	list = HiddenLast(list)
	for _, f := range list[:min(len(list), shownFiles)] {
		about := Bytes(f.Size) + when(f.Change != "", ", "+f.Change) + when(f.UploadedBy != "", ", by "+f.UploadedBy)
		parts = append(parts, fmt.Sprintf("%s (%s)", f.Name, about))
	}
	if more += len(list) - len(parts); more > 0 {
		parts = append(parts, fmt.Sprintf("and %d more", more))
	}
	return strings.Join(parts, ", ")
}

// Time writes a moment in UTC.
func Time(t time.Time) string { return t.UTC().Format("2006-01-02 15:04:05 UTC") }

// Seconds turns a block's time limit into a duration.
func Seconds(s float64) time.Duration { return time.Duration(math.Round(s * float64(time.Second))) }

// Bytes writes a size in binary units.
func Bytes(n int64) string {
	size, units := float64(n), []string{"B", "KiB", "MiB", "GiB", "TiB"}
	for size >= 1024 && len(units) > 1 {
		size, units = size/1024, units[1:]
	}
	return strings.TrimSuffix(strconv.FormatFloat(size, 'f', 1, 64), ".0") + " " + units[0]
}

// Age writes a length of time in its largest unit.
func Age(d time.Duration) string {
	switch {
	case d < time.Minute:
		return fmt.Sprintf("%ds", int(max(d, 0).Seconds()))
	case d < time.Hour:
		return fmt.Sprintf("%dm", int(d.Minutes()))
	case d < 48*time.Hour:
		return fmt.Sprintf("%dh", int(d.Hours()))
	}
	return fmt.Sprintf("%dd", int(d.Hours()/24))
}

// Count words a number of things, such as "1 block" or "2 blocks".
func Count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}
