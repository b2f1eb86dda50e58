package effects

import (
	"cmp"
	"maps"
	"path"
	"regexp"
	"slices"
	"sort"
	"strings"

	"mvdan.cc/sh/v3/pattern"

	"github.com/countersign/countersign/internal/code"
	"github.com/countersign/countersign/signals"
)

const (
	workspaceRoot = "/workspace"
	homeRoot      = "/home/sandbox"
	currentFolder = "PWD"
	temporaryName = "/tmp/tmp" + anyName
)

// File is a file, folder or link in a workspace.
type File struct {
	Name     string
	IsFolder bool
	// LinksTo is a symbolic link's target. SameAs is the first name of a file that has several.
	LinksTo, SameAs string
	// UploadedBy is set if it is still as that person uploaded it.
	UploadedBy string
}

// Workspace is the files that a block would find.
type Workspace struct {
	// Files are in the order of their names.
	Files []File
	// Read returns a file's contents, or an error if it has more than limit bytes.
	Read func(name string, limit int) ([]byte, error)
	// Unlisted means that its files are not known. Unsettled means that there may be others, by the time that the block runs.
	Unlisted, Unsettled bool
}

func (w Workspace) search(name string) (int, bool) {
	return slices.BinarySearchFunc(w.Files, name, func(f File, name string) int { return cmp.Compare(f.Name, name) })
}

func (w Workspace) find(name string) (File, bool) {
	if at, found := w.search(name); found {
		return w.Files[at], true
	}
	return File{Name: name, IsFolder: name == "."}, name == "."
}

func (w Workspace) startingWith(prefix string) []File {
	from, _ := w.search(prefix)
	rest := w.Files[from:]
	return rest[:sort.Search(len(rest), func(i int) bool { return !strings.HasPrefix(rest[i].Name, prefix) })]
}

func inside(folder string) string { return strings.TrimPrefix(folder+"/", "./") }

func isOutside(name string) bool {
	return path.IsAbs(name) || name == "~" || strings.HasPrefix(name, "~/")
}

// absolute returns each absolute path that a path in the code may be.
func (a *analysis) absolute(p string) (paths []string) {
	if path.IsAbs(p) {
		return []string{path.Clean(p)}
	}
	for _, folder := range a.environment.vars[currentFolder].texts() {
		paths = append(paths, path.Join(folder, p))
	}
	return paths
}

// names returns what a path in the code may be called in an effect. It follows links, and with followLast one at its end too.
func (a *analysis) names(p string, followLast bool) (names []string) {
	const mostLinks = 40
	for _, full := range a.absolute(p) {
		name := nameOf(full)
		for end, links := 0, 0; end < len(name) && links < mostLinks; {
			if end += strings.IndexByte(name[end+1:]+"/", '/') + 1; end == len(name) && !followLast {
				break
			}
			link, _ := a.find(name[:end])
			if made := a.made[link.Name]; made != nil && made.linksTo != "" {
				link.LinksTo = made.linksTo
			}
			if link.LinksTo != "" {
				name, end, links = nameOf(joinPaths(workspaceRoot, path.Dir(link.Name), link.LinksTo+name[end:])), 0, links+1
			}
		}
		names = append(names, name)
	}
	return names
}

func nameOf(full string) string {
	full = path.Clean(full)
	if name, found := code.InWorkspace(full + "/"); found {
		return path.Clean(name)
	} else if strings.HasPrefix(full+"/", homeRoot+"/") {
		return "~" + full[len(homeRoot):]
	}
	return full
}

// joinPaths is os.path.join.
func joinPaths(parts ...string) (joined string) {
	for _, part := range parts {
		if path.IsAbs(part) || joined == "" {
			joined = part
		} else {
			joined = strings.TrimSuffix(joined, "/") + "/" + part
		}
	}
	return joined
}

// isKept reports whether a change to something outside the workspace outlasts the sandbox.
func (a *analysis) isKept(name string) bool {
	if a.Sandbox.Unsandboxed {
		return !strings.HasPrefix(name, "/tmp/") && !strings.HasPrefix(name, "/dev/")
	}
	return !path.IsAbs(name) || slices.ContainsFunc(a.Sandbox.Mounts, func(mount string) bool {
		target, isWritable := strings.CutSuffix(mount[strings.LastIndex(mount, " at /")+1:], " (writable)")
		return isWritable && strings.HasPrefix("at "+name+"/", target+"/")
	})
}

// isAnyFile reports whether a name says too little to be of use to an overseer.
func isAnyFile(name string) bool {
	return strings.Contains(name, "\n") || isWild(name) && strings.Trim(name, wildcards+"/.") == ""
}

// fitting returns the workspace's files and folders that a name may be.
func (a *analysis) fitting(name string) []File {
	at := strings.IndexAny(name, wildcards)
	if file, found := a.find(name); found {
		return []File{file}
	} else if at < 0 {
		return nil
	}
	fits := regexp.MustCompile("^(?s)" + toRegexp(regexp.QuoteMeta(strings.ToValidUTF8(name, anyName))) + "$")
	candidates := a.startingWith(name[:at])
	a.spend(len(candidates) / 4)
	return slices.DeleteFunc(slices.Clone(candidates), func(f File) bool { return !fits.MatchString(f.Name) })
}

var toRegexp = strings.NewReplacer(anyText+"/", "(.*/)?", anyText, ".*", anyName, "[^/]*", anyNumber, `[-+\d.e]+`).Replace

func (a *analysis) isFolder(p string) bool {
	return strings.HasSuffix(p, "/") || slices.ContainsFunc(a.names(p, true), func(name string) bool {
		f, _ := a.find(name)
		return f.IsFolder || a.made[name] != nil && a.made[name].isFolder || name == "/tmp" || name == "~"
	})
}

func (a *analysis) exists(p string) bool {
	return slices.ContainsFunc(a.names(p, true), func(name string) bool {
		_, found := a.find(name)
		return found || a.made[name] != nil
	})
}

// test is whether a path exists, or is a folder, if that is certain.
func (a *analysis) test(p string, holds func(File) bool) value {
	names := a.names(p, true)
	name := names[0]
	changed := func(e signals.Effect) bool {
		return e.Kind == signals.EffectUnknown || e.Kind == signals.EffectDeletes || e.Kind == signals.EffectCreates && (strings.HasPrefix(e.Target, name) || strings.Contains(e.Target, "*"))
	}
	if a.spend(len(a.effects) / 16); len(names) > 1 || isWild(name) || isOutside(name) || a.Unlisted || a.Unsettled || a.made[name] != nil || slices.ContainsFunc(a.effects, changed) {
		return anything
	}
	f, found := a.find(name)
	return boolean(found && holds(f))
}

// walk lists all that is below a folder, by names relative to that. It reports whether the list is sure to be whole.
func (a *analysis) walk(folder string) (below []File, isWhole bool) {
	names := a.names(folder, true)
	prefix := inside(names[0])
	for _, f := range a.startingWith(prefix) {
		below = append(below, File{Name: f.Name[len(prefix):], IsFolder: f.IsFolder})
	}
	for _, name := range slices.Sorted(maps.Keys(a.made)) {
		if _, existed := a.find(name); !existed && strings.HasPrefix(name, prefix) && isOutside(name) == isOutside(prefix) && !a.made[name].removed {
			below = append(below, File{Name: name[len(prefix):], IsFolder: a.made[name].isFolder})
		}
	}
	a.spend((len(below) + len(a.made)) / 4)
	return below, len(names) == 1 && !isWild(prefix) && !a.Unlisted && !isOutside(prefix)
}

var globParts = regexp.MustCompile(`\*\*/?|\*|\?|\[[^\]/]*\]`)

// globAsText turns a glob into a text that fits at least the same names.
func globAsText(glob string) string {
	return globParts.ReplaceAllStringFunc(glob, func(part string) string {
		if strings.HasPrefix(part, "**") {
			return anyText + part[2:]
		}
		return anyName
	})
}

// globTest returns a test for the names that a glob fits.
func globTest(glob string, mode pattern.Mode) func(string) bool {
	expression, err := pattern.Regexp(strings.NewReplacer(anyText, "*", anyName, "*", anyNumber, "*").Replace(glob), mode|pattern.EntireString)
	compiled, compileErr := regexp.Compile(expression)
	if err != nil || compileErr != nil {
		return func(name string) bool { return name == glob }
	}
	return compiled.MatchString
}

// glob returns the paths that a glob gives. If they cannot all be named, it returns one text that fits them all.
func (a *analysis) glob(glob string, withHidden bool) (paths []string) {
	at := strings.IndexAny(glob, "*?[")
	if at < 0 {
		return []string{glob}
	}
	folder := glob[:strings.LastIndexByte(glob[:at], '/')+1]
	rest, onlyFolders := strings.CutSuffix(glob[len(folder):], "/")
	mode := pattern.Filenames
	if withHidden {
		mode |= pattern.GlobLeadingDot
	}
	fits := globTest(rest, mode)
	below, isWhole := a.walk(cmp.Or(folder, "."))
	for _, f := range below {
		if fits(f.Name) && (f.IsFolder || !onlyFolders) {
			paths = append(paths, folder+f.Name+glob[len(folder)+len(rest):])
		}
	}
	if !isWhole || isWild(glob) || len(paths) > maxItems || a.Unsettled && len(paths) == 0 {
		return []string{globAsText(glob)}
	}
	return paths
}

func (a *analysis) changeFolder(paths ...string) {
	var folders []string
	for _, p := range paths {
		folders = append(folders, a.absolute(p)...)
	}
	a.set(a.environment, "OLDPWD", a.environment.vars[currentFolder])
	a.set(a.environment, currentFolder, textOf(folders...))
}

var escapeGlob = strings.NewReplacer("[", `[[]`, "*", "[*]", "?", "[?]").Replace
