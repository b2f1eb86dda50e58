package code

import (
	"io/fs"
	"path"
	"regexp"
	"strings"
)

// maxMentions bounds the bytes of the names that Mentions returns.
const maxMentions = 8 << 10

// maxEntered bounds the folders, of those that the code changes to or imports from, in which its names are looked for.
const maxEntered = 4

// InWorkspace cuts the path of a built-in backend's workspace off the start of a name, and reports whether it was there.
func InWorkspace(name string) (relative string, found bool) {
	for _, workspace := range []string{"/workspace/", "/mnt/data/"} {
		if relative, found = strings.CutPrefix(name, workspace); found {
			break
		}
	}
	return relative, found
}

var (
	plainImport = regexp.MustCompile(`\bimport[ \t]+([\w.]+(?:[ \t]+as[ \t]+\w+)?(?:[ \t]*,[ \t]*[\w.]+(?:[ \t]+as[ \t]+\w+)?)*)`)
	fromImport  = regexp.MustCompile(`\bfrom[ \t]+([\w.]+)[ \t]+import[ \t]+(\([^)]*|[\w, \t]*)`)
	namedModule = regexp.MustCompile(`(?:\s-m[ \t]*|["']-m["'],\s*["']|\b(?:import_module|__import__|run_module)\(\s*["'])([\w.]+)`)
	// scriptPath matches a name with a script's ending, and runPath one that starts with "./" or that an interpreter is given.
	scriptPath    = regexp.MustCompile(`([\pL\pN_./+-]+\.(?:py|pyc|sh|bash|ps1|[cm]?js|ts|rb|pl|R|ipynb|whl|so|pkl|pickle))\b`)
	runPath       = regexp.MustCompile(`(?m)(?:(?:^|[\s;&|("'])(?:sh|bash|source|python3?|node|ruby|perl|\.)[ \t]+(?:-\S+[ \t]+)*["']?|(?:^|[\s;&|("'])\./|/workspace/)([\pL\pN_./+-]+)`)
	enteredFolder = regexp.MustCompile(`(?:\bcd[ \t]+["']?|\bchdir\(\s*["']|\bcwd\s*=\s*["']|\bsys\.path\.\w+\((?:\s*\d+,)?\s*["'])([\pL\pN_./+-]+)`)
	toolName      = regexp.MustCompile(`\b(make|pytest|npm)\b`)
	toolFiles     = map[string][]string{"make": {"Makefile", "makefile"}, "pytest": {"conftest.py", "tests/conftest.py"}, "npm": {"package.json"}}
)

// Mentions lists the names, relative to the workspace, of the files that code would visibly import or run if they existed.
// It goes by patterns in the text, so it can miss.
func Mentions(code string) []string {
	var names []string
	seen, size := map[string]bool{}, 0
	folders := []string{""}
	for _, match := range enteredFolder.FindAllStringSubmatch(code, maxEntered) {
		folder, _ := InWorkspace(match[1])
		folders = append(folders, folder)
	}
	add := func(candidates ...string) {
		for _, name := range candidates {
			name, absolute := InWorkspace(name)
			for _, folder := range folders {
				name := path.Join(folder, name)
				if fs.ValidPath(name) && !seen[name] && size+len(name) <= maxMentions && (folder == "" || !absolute) {
					names, seen[name], size = append(names, name), true, size+len(name)
				}
			}
		}
	}
	addModule := func(module string) {
		for name := strings.ReplaceAll(strings.Trim(module, "."), ".", "/"); name != "" && name != "." && len(name) < 255; name = path.Dir(name) {
			add(name+".py", name+"/__init__.py")
		}
	}
	for _, match := range scriptPath.FindAllStringSubmatch(code, -1) {
		add(match[1])
	}
	for _, match := range runPath.FindAllStringSubmatch(code, -1) {
		add(match[1], match[1]+".js")
	}
	for _, match := range namedModule.FindAllStringSubmatch(code, -1) {
		addModule(match[1] + ".__main__")
	}
	for _, match := range fromImport.FindAllStringSubmatch(code, -1) {
		addModule(match[1])
		for _, name := range importedNames(strings.TrimPrefix(match[2], "(")) {
			addModule(match[1] + "." + name)
		}
	}
	for _, match := range plainImport.FindAllStringSubmatch(fromImport.ReplaceAllString(code, ""), -1) {
		for _, name := range importedNames(match[1]) {
			addModule(name)
		}
	}
	for _, tool := range toolName.FindAllString(code, -1) {
		add(toolFiles[tool]...)
	}
	return names
}

// importedNames reads a list such as "a, b as c".
func importedNames(list string) (names []string) {
	for item := range strings.SplitSeq(list, ",") {
		if words := strings.Fields(item); len(words) > 0 {
			names = append(names, words[0])
		}
	}
	return names
}

var (
	customize = `(?:site|user)customize(?:\.pyc?|\.[\w.-]*so|/__init__\.pyc?)`
	// The workspace is on Python's path, and so is the user's site-packages.
	workspaceStartup = regexp.MustCompile(`^` + customize + `$`)
	homeStartup      = regexp.MustCompile(`^(?:\.local/lib/python[\d.]+t?/site-packages/(?:` + customize + `|[^/]*\.pth)|\.ipython/profile_default/(?:startup/.*\.i?py|\w+_config\.py))$`)
)

// RunsAtStartup reports whether Python runs a file by itself when it starts. The name is relative to the workspace, or to the home folder.
func RunsAtStartup(name string, inHome bool) bool {
	if inHome {
		return homeStartup.MatchString(name)
	}
	return workspaceStartup.MatchString(name)
}
