package effects

import (
	"cmp"
	"maps"
	"net"
	"net/netip"
	"net/url"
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

// madeFile is something that the block has written.
type madeFile struct {
	isFolder, removed bool
	linksTo           string
	// contents is nil if they are not known.
	contents *script
}

// script is code, or the text on a pipe.
type script struct {
	text string
	origin
	// name is the file's, as the code knows it. isBlock is set for the block's own code.
	name    string
	isBlock bool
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

// affect adds an effect on each of the workspace's files that a name may be. It reports whether there is any.
func (a *analysis) affect(k signals.EffectKind, name string, withFolders bool) (found bool) {
	for _, f := range a.fitting(name) {
		e := signals.Effect{Kind: k, Target: f.Name, UploadedBy: f.UploadedBy, Maybe: isWild(name)}
		if f.IsFolder && !withFolders {
			continue
		} else if f.IsFolder {
			e.UploadedBy = ""
			for _, below := range a.startingWith(inside(f.Name)) {
				if !below.IsFolder {
					e.Files, e.UploadedBy = e.Files+1, cmp.Or(e.UploadedBy, below.UploadedBy)
				}
			}
			a.spend(e.Files / 16)
		}
		found = true
		a.add(e)
		for i := 0; k == signals.EffectChanges && f.SameAs != "" && i < len(a.Files); i++ {
			if other := a.Files[i]; other.SameAs == f.SameAs {
				a.add(signals.Effect{Kind: k, Target: other.Name, UploadedBy: other.UploadedBy, Maybe: e.Maybe})
			}
		}
	}
	return found
}

func (a *analysis) read(p string) {
	if a.connectTo(p) {
		return
	}
	for _, name := range a.names(p, true) {
		if p == "" || isAnyFile(name) || a.made[name] != nil || isOutside(name) && !a.isKept(name) {
			continue
		} else if isWild(name) || !a.affect(signals.EffectReads, name, true) && (a.Unlisted || a.Unsettled || isOutside(name)) {
			a.add(signals.Effect{Kind: signals.EffectReads, Target: name})
		}
	}
}

const whyUnnamed = "the file's name is known only when the block runs"

// write is the writing of a file, whose contents are then those given, or unknown for nil.
func (a *analysis) write(p string, contents *script) {
	if p == "" || a.connectTo(p) {
		return
	}
	for _, name := range a.names(p, true) {
		a.noted[hintStartup] = a.noted[hintStartup] || code.RunsAtStartup(path.Base(name), false) || path.Ext(name) == ".pth" && strings.Contains(name, "-packages/")
		_, existed := a.find(name)
		if a.branch != 0 && (existed || a.made[name] != nil) {
			contents = nil
		}
		a.made[name] = &madeFile{contents: contents}
		switch {
		case isAnyFile(name):
			a.unknown("", "it writes a file, and "+whyUnnamed)
		case isOutside(name) && !a.isKept(name):
		case isOutside(name) || a.Unlisted:
			a.add(signals.Effect{Kind: signals.EffectChanges, Target: name, Maybe: true})
		case !a.affect(signals.EffectChanges, name, false) && !existed || isWild(name):
			a.add(signals.Effect{Kind: signals.EffectCreates, Target: name})
		}
	}
}

// alter is a change to a file or a folder that must exist already.
func (a *analysis) alter(p string, withFolders bool) {
	for _, name := range a.names(p, true) {
		if isAnyFile(name) {
			a.unknown("", "it changes a file, and "+whyUnnamed)
		} else if !a.affect(signals.EffectChanges, name, withFolders) && (a.Unlisted || isOutside(name)) && a.isKept(name) {
			a.add(signals.Effect{Kind: signals.EffectChanges, Target: name, Maybe: true})
		}
		if made := a.made[name]; made == nil && !isWild(name) && !a.isFolder(p) && a.exists(p) {
			a.made[name] = &madeFile{}
		}
	}
}

func (a *analysis) remove(p string) {
	a.noted[hintDeletes] = true
	for _, name := range a.names(p, strings.HasSuffix(p, "/")) {
		ownFile := false
		for other, made := range a.made {
			if other == name || strings.HasPrefix(other, inside(name)) {
				ownFile, made.removed = true, a.branch == 0
			}
		}
		a.spend(len(a.made) / 16)
		switch {
		case p == "":
		case isAnyFile(name):
			a.unknown("", "it deletes a file, and "+whyUnnamed)
		case name == "/" || name == "/"+anyName:
			a.affect(signals.EffectDeletes, ".", true)
		case a.affect(signals.EffectDeletes, name, true) || ownFile:
		case (a.Unlisted || a.Unsettled || isOutside(name)) && a.isKept(name):
			a.add(signals.Effect{Kind: signals.EffectDeletes, Target: name, Maybe: true})
		}
	}
}

func (a *analysis) makeFolder(p string) {
	for _, name := range a.names(p, true) {
		if _, exists := a.find(name); !exists && a.made[name] == nil && !isAnyFile(name) {
			if a.made[name] = (&madeFile{isFolder: true}); a.isKept(name) {
				a.add(signals.Effect{Kind: signals.EffectCreates, Target: name})
			}
		}
	}
}

func (a *analysis) link(target, p string, isHard bool) {
	if isHard {
		target = a.absolute(target)[0]
	}
	for _, name := range a.names(p, false) {
		if isAnyFile(name) {
			a.unknown("", "it makes a link, and "+whyUnnamed)
		} else if !a.affect(signals.EffectChanges, name, false) && a.isKept(name) {
			a.add(signals.Effect{Kind: signals.EffectCreates, Target: name})
		}
		a.made[name] = &madeFile{linksTo: target}
	}
}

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

// into is where a copy or a move of source to destination puts it.
func (a *analysis) into(source, destination string) string {
	if a.isFolder(destination) {
		return joinPaths(destination, path.Base(source))
	}
	return destination
}

// copyTo gives destination the contents of a file, or of a folder.
func (a *analysis) copyTo(source, destination string) {
	if !a.isFolder(source) {
		a.write(destination, a.madeContents(source))
		return
	}
	a.makeFolder(destination)
	below, isWhole := a.walk(source)
	if !isWhole {
		a.unpack("a copy", destination)
		return
	}
	for _, f := range below {
		if target := joinPaths(destination, f.Name); f.IsFolder {
			continue
		} else if a.exists(target) || a.Unlisted {
			a.write(target, nil)
		} else {
			a.made[a.names(target, false)[0]] = &madeFile{}
		}
	}
}

func (a *analysis) move(source, destination string) {
	if !slices.Equal(a.names(source, false), a.names(destination, false)) {
		deletes := a.noted[hintDeletes]
		a.copyTo(source, destination)
		a.remove(strings.TrimSuffix(source, "/"))
		a.noted[hintDeletes] = deletes
	}
}

// unpack is the writing of files with unknown names into a folder.
func (a *analysis) unpack(what, folder string) {
	for _, name := range a.names(folder, true) {
		if isWild(name) && !isOutside(name) || a.Unlisted || isOutside(name) && a.isKept(name) || len(a.startingWith(inside(name))) > 0 {
			a.unknown(what, "it may write over the files in "+cmp.Or(strings.TrimSuffix(inside(asPattern(name)), "/"), "the workspace"))
		} else {
			a.makeFolder(folder)
			a.made[path.Join(name, anyText)] = &madeFile{}
		}
	}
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

func (a *analysis) madeContents(p string) *script {
	if made := a.made[a.names(p, true)[0]]; made != nil {
		return made.contents
	}
	return nil
}

// use notes that the block runs a workspace's file.
func (a *analysis) use(p string) {
	for _, name := range a.names(p, true) {
		if f, found := a.find(name); (found && !f.IsFolder || a.Unlisted && !isOutside(name)) && name != a.Filename && !slices.Contains(a.uses, name) {
			a.uses = append(a.uses, name)
		}
	}
}

// follow reads each file of code that a path may be, or reports that it cannot.
func (a *analysis) follow(p string, read func(script)) {
	a.use(p)
	for _, name := range a.names(p, true) {
		s, why := a.load(name)
		if s.name = path.Join(workspaceRoot, name); why != "" {
			a.unknown(name, why)
		} else {
			read(s)
		}
	}
}

func (a *analysis) load(name string) (s script, whyNot string) {
	_, found := a.find(name)
	switch made := a.made[name]; {
	case made != nil && made.contents != nil && !made.contents.isBlock:
		return *made.contents, ""
	case made != nil:
		return s, "it is run after the block has written it"
	case isWild(name):
		return s, "it runs a file, and " + whyUnnamed
	case isOutside(name) || a.Unlisted:
		return s, "it is run, and cannot be read from here"
	case !found:
		return s, "it is run, and is not in the workspace now"
	}
	if a.followed++; a.followed > maxFollowed {
		panic(overLimit("it runs too many files to follow the rest"))
	}
	data, err := a.Read(name, maxSource)
	if err != nil {
		return s, "it is run, and is too large or could not be read"
	}
	return script{text: strings.TrimPrefix(string(data), "\ufeff"), origin: origin{file: name}}, ""
}

var plainFileName = regexp.MustCompile(`^(?:[\w ./*` + wildcards + `-]*\.[a-zA-Z]\w{0,6}|.{0,3})$`)

// crossing is a value as it passes from the code of one file to the code that is being read. Effects are shown to agents and
// auditors who may not read the workspace, so a text stays behind unless it is plainly a file's name: it may be a password.
func (a *analysis) crossing(file string, v value) value {
	if file == "" || file == a.origin.file {
		return v
	}
	defer a.leave(a.enter(0))
	return v.each(func(x atom) value {
		switch {
		case x.kind == number:
			return someCount
		case x.kind == sequence && !x.active, x.kind == mapping && !x.active:
			passed := *x.object
			passed.items, passed.keys, x.active = slices.Clone(x.items), slices.Clone(x.keys), true
			for i := range passed.items {
				passed.items[i] = a.crossing(file, passed.items[i])
			}
			for i := range passed.keys {
				passed.keys[i] = a.crossing(file, passed.keys[i])
			}
			// One that has nothing to hide stays the same object, since the other side may add to it.
			if x.active = false; !slices.EqualFunc(slices.Concat(x.items, x.keys), slices.Concat(passed.items, passed.keys), slices.Equal) {
				x.object = &passed
			}
		case (x.isTextual() || x.kind == stream || x.kind == database) && !plainFileName.MatchString(x.text) && !strings.HasPrefix(x.text, temporaryName) && !a.exists(x.text):
			x.text = anyText
		}
		return value{x}
	})
}

var usualPorts = map[string]string{
	"http": "80", "https": "443", "ws": "80", "wss": "443", "ftp": "21", "ssh": "22", "git": "9418",
	"postgres": "5432", "postgresql": "5432", "mysql": "3306", "redis": "6379", "mongodb": "27017",
}

var urlStart = regexp.MustCompile(`^([\w+]+)://(?:[^/?#]*@)?([^/?#]*)`)

// connectTo reports whether a text is a URL, and if so adds the connection.
func (a *analysis) connectTo(address string) bool {
	if socket, found := strings.CutPrefix(strings.Replace(address, "/dev/udp/", "/dev/tcp/", 1), "/dev/tcp/"); found {
		a.connect(path.Dir(socket), path.Base(socket))
		return true
	}
	match := urlStart.FindStringSubmatch(address)
	if match == nil || match[2] == "" {
		return false
	}
	port := "443"
	for scheme := range strings.SplitSeq(strings.ToLower(match[1]), "+") {
		port = cmp.Or(usualPorts[scheme], port)
	}
	authority := url.URL{Host: match[2]}
	a.connect(authority.Hostname(), cmp.Or(authority.Port(), port))
	return true
}

func (a *analysis) connect(host, port string) {
	// A port that is computed leaves the colon in the host's name.
	if name, rest, found := strings.Cut(host, ":"); found && isWild(rest) {
		host, port = name, anyNumber
	}
	if ip, _ := netip.ParseAddr(host); host != "" && host != "localhost" && !ip.IsLoopback() && !ip.IsUnspecified() {
		a.noted[hintNetwork] = true
		a.add(signals.Effect{Kind: signals.EffectConnects, Target: net.JoinHostPort(strings.ToLower(host), port)})
	}
}
