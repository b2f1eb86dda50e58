package display

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"github.com/countersign/countersign/signals"
)

// StepName says in a few words what a step of a session's history was.
func StepName(s signals.Step) string {
	var name string
	switch s.Kind {
	case signals.StepBlock:
		name = "block " + s.Block
	case signals.StepUpload, signals.StepRemoval:
		name = fmt.Sprintf("%s of %s%s", s.Kind, Line(s.Path), when(s.Purged, ", from the whole history"))
	case signals.StepUndo:
		name = fmt.Sprintf("undo to before step %d", s.Undid)
	case signals.StepRecovery:
		name = "recovery of the files from before a restart or close"
	default:
		name = "setting up a sandbox"
	}
	return name + when(len(s.With) > 0, ", with "+strings.Join(s.With, " and "))
}

// StepNames names the first few of some steps, and counts the rest.
func StepNames(steps []signals.Step) string {
	const named = 10
	var names []string
	for _, s := range steps[:min(len(steps), named)] {
		names = append(names, StepName(s))
	}
	if len(steps) > named {
		names = append(names, fmt.Sprintf("%d more", len(steps)-named))
	}
	return strings.Join(names, "; ")
}

// Edit words what an undo, a removal or a recovery did, for a person or a model.
func Edit(e signals.Edit) string {
	var text strings.Builder
	if len(e.Undone) > 0 && e.Step.Number == 0 {
		fmt.Fprintf(&text, "This would take back: %s.\n", StepNames(e.Undone))
	} else if len(e.Undone) > 0 {
		fmt.Fprintf(&text, "Took back: %s.\n", StepNames(e.Undone))
	}
	for _, f := range e.Files {
		fmt.Fprintf(&text, "  %-8s %s\n", f.Change, Line(f.Name))
	}
	if more := e.Step.Created + e.Step.Changed + e.Step.Deleted - len(e.Files); more > 0 {
		fmt.Fprintf(&text, "  and %d more\n", more)
	} else if len(e.Files) == 0 && !e.Step.Purged {
		text.WriteString("No file in the workspace differs.\n")
	}
	if e.Note != "" {
		text.WriteString(Line(e.Note) + "\n")
	}
	return text.String()
}

// SandboxChanges says how a block's sandbox differs from the one that its overseer was shown before.
func SandboxChanges(before, after signals.Sandbox) string {
	list := func(items []string) string { return cmp.Or(strings.Join(items, ", "), "none") }
	settings := func(s signals.Sandbox) [][2]string {
		var services []string
		for _, service := range s.Services {
			services = append(services, Service(service))
		}
		return [][2]string{
			{"services", list(services)},
			{"profile", s.Profile}, {"backend", s.Backend}, {"image", s.Image}, {"runtime", s.Runtime}, {"watched", strconv.FormatBool(s.Watched)},
			{"egress", list(s.Egress)}, {"mounts", list(s.Mounts)}, {"work_dir", s.WorkDir}, {"env", list(s.Env)}, {"gpus", s.GPUs},
			{"memory", Bytes(s.MemoryBytes)}, {"workspace_size", Bytes(s.WorkspaceBytes)}, {"cpus", fmt.Sprint(s.CPUs)},
			{"processes", fmt.Sprint(s.Processes)}, {"notebook", strconv.FormatBool(s.Notebook)},
		}
	}
	var changes []string
	was := settings(before)
	for i, now := range settings(after) {
		if now != was[i] {
			changes = append(changes, fmt.Sprintf("%s was %s and is %s", now[0], Cut(cmp.Or(was[i][1], "none"), 300), Cut(cmp.Or(now[1], "none"), 300)))
		}
	}
	return cmp.Or(strings.Join(changes, "; "), "a setting that is not shown, such as init or a value in env")
}
