package effects

import (
	"path"
	"regexp"
	"slices"
	"strings"
)

// script is code, or the text on a pipe.
type script struct {
	text string
	origin
	// name is the file's, as the code knows it. isBlock is set for the block's own code.
	name    string
	isBlock bool
}

// then joins two outputs.
func (s script) then(next script) script {
	if s.text == "" {
		return next
	} else if s.text += next.text; len(s.text) > maxText {
		s.text = anyText
	}
	return s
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
