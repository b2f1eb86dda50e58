package display

import (
	"fmt"
	"slices"
	"strings"

	"github.com/countersign/countersign/signals"
)

// maxPackageList bounds a list of packages, in bytes.
const maxPackageList = 2000

// PackageNames lists packages without their versions. It leaves out type stubs, which cannot be imported.
func PackageNames(packages []string) string {
	var names []string
	for _, p := range packages {
		if name, _, _ := strings.Cut(p, "=="); !strings.HasPrefix(name, "types-") {
			names = append(names, name)
		}
	}
	list := strings.Join(names, ", ")
	if len(list) > maxPackageList {
		list = fmt.Sprintf("%s (the list is cut short: there are %d in all)", Cut(list, maxPackageList), len(names))
	}
	return Line(list)
}

// Rules says what a model must know before it writes code for a sandbox, so that no approval is spent on finding out.
func Rules(s signals.Sandbox) []string {
	rules := []string{"A person reads and approves each block, so do a whole step in one block, and print what you need to see."}
	for _, service := range s.Services {
		rules = append(rules, serviceRule(service))
	}
	if s.Notebook {
		rules = append(rules, "Python blocks in a session are notebook cells: files and variables last, and a cell's processes are paused between cells.")
	} else {
		rules = append(rules, "Each block is a new process: a session's files last, but variables and the current folder do not. "+
			"Processes left in the background are killed when the block ends. %magics and !commands do not work.")
	}
	if s.Backend == "docker" {
		rules = append(rules, "Keep what you need in the working folder, since /tmp may be emptied between blocks.")
	}
	if s.Watched && len(s.Destinations()) == 0 {
		rules = append(rules, "There is no network. Trying to reach it, or to gain privileges, halts you until an operator steps in. Packages cannot be downloaded.")
	} else if s.Watched {
		rules = append(rules, "Trying to reach any destination that is not listed here, or to gain privileges, halts you until an operator steps in.")
	}
	if !s.AddedBackend {
		rules = append(rules, "A figure that you show, as with plt.show() or display(), is returned with the output.")
	}
	return append(rules, "Nothing can be typed into a running program.")
}

// Profile words a profile for a model's prompt, or for a person. The rules come first, since clients cut long descriptions.
func Profile(p signals.Profile) string {
	packages := strings.Join(p.Packages, " ")
	if len(packages) > 2*maxPackageList {
		packages = PackageNames(p.Packages)
	}
	facts := append(slices.DeleteFunc(Sandbox(p.Sandbox), func(f Fact) bool { return f.Label == "Service" }), Lines(
		"Description", p.Description, "Unavailable", p.Problem,
		"Languages", strings.Join(p.Languages, ", "), "Working folder", p.Workspace,
		"Time limit", fmt.Sprintf("%s, or up to %s if asked for", Seconds(p.TimeoutSeconds), Seconds(p.MaxTimeoutSeconds)),
		"Python packages", packages)...)
	rules := slices.Concat(Rules(p.Sandbox), Warnings(&p.Sandbox))
	helpers := when(p.Helpers != "", "Blocks can `import functions`, which is:\n"+Fence("python", p.Helpers))
	return strings.Join(rules, "\n") + "\n" + Table(facts) + helpers
}
