package effects

import (
	"maps"
	"slices"
	"strings"

	"github.com/countersign/countersign/signals"
)

// needs lists what a Python block imports outside any function, condition or handler, and the workspace has nothing named after.
// An import that follows other statements counts only if the block does nothing that could provide it.
func (a *analysis) needs() (modules []string) {
	if a.Language != "python" {
		return nil
	}
	parsed, _ := a.parser.Parse(a.ctx, a.Code) // with no tree, there is nothing to list
	mayProvide := a.noted[hintInstalls] || a.noted[hintProcesses] || strings.Contains(a.Code, "sys.") || strings.Contains(a.Code, "site") ||
		slices.ContainsFunc(a.effects, func(e signals.Effect) bool { return e.Kind == signals.EffectUnknown })
	for _, statement := range parsed.Tree.All("body") {
		var names []string
		if statement.Type == "Import" {
			for _, alias := range statement.All("names") {
				names = append(names, alias.Get("name"))
			}
		} else if statement.Type == "ImportFrom" && statement.Get("level") == "0" {
			names = append(names, statement.Get("module"))
		} else if mayProvide && (statement.Child("value") == nil || statement.Child("value").Type != "str") { // as a docstring is
			break
		}
		for _, name := range names {
			if root := rootOf(name); !slices.Contains(modules, root) && len(modules) < maxEffects {
				modules = append(modules, root)
			}
		}
	}
	names := slices.Collect(maps.Keys(a.made))
	for i := 0; i < len(a.Files) && len(modules) > 0; i++ {
		names = append(names, a.Files[i].Name)
	}
	for _, name := range names {
		for part := range strings.SplitSeq(name, "/") {
			stem, _, _ := strings.Cut(part, ".")
			modules = slices.DeleteFunc(modules, func(module string) bool { return module == stem })
		}
	}
	return modules
}
