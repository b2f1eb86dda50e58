package effects

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/countersign/countersign/internal/code"
	"github.com/countersign/countersign/signals"
)

// madeFile is something that the block has written.
type madeFile struct {
	isFolder, removed bool
	linksTo           string
	// contents is nil if they are not known.
	contents *script
}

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

func (a *analysis) madeContents(p string) *script {
	if made := a.made[a.names(p, true)[0]]; made != nil {
		return made.contents
	}
	return nil
}

// save writes an output to a file.
func (a *analysis) save(file string, output script, appends bool) {
	if before := a.madeContents(file); appends && before != nil {
		output = before.then(output)
	} else if appends {
		a.write(file, nil)
		return
	}
	a.write(file, &output)
}

// contents is a file as a command reads it. Only what the block wrote itself is known: see crossing.
func (a *analysis) contents(file string) script {
	if made := a.madeContents(file); made != nil {
		return *made
	}
	return script{text: anyText, origin: a.here(), name: file}
}

func (a *analysis) touch(p string) {
	if !a.exists(p) && !isWild(p) {
		a.write(p, nil)
	}
}

func (a *analysis) writeAll(paths ...string) {
	for _, p := range paths {
		if p != "-" {
			a.write(p, nil)
		}
	}
}

func (a *analysis) removeAll(paths ...string) {
	for _, p := range paths {
		a.remove(p)
	}
}
