package effects

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"strings"
)

func splitExtension(name string) (stem, extension string) {
	if extension = path.Ext(name); extension == path.Base(name) || isWild(extension) {
		extension = ""
	}
	return strings.TrimSuffix(name, extension), extension
}

func baseName(name string) string {
	base := name[strings.LastIndexByte(name, '/')+1:]
	if at := strings.LastIndex(base, anyText); at >= 0 {
		return anyName + base[at+len(anyText):]
	}
	return base
}

// folderName is os.path.dirname.
func folderName(name string) string {
	if at := strings.LastIndex(name, anyText); at > strings.LastIndexByte(name, '/') {
		return name[:at+len(anyText)]
	} else if at := strings.LastIndexByte(name, '/'); at > 0 {
		return name[:at]
	}
	return name[:strings.LastIndexByte(name, '/')+1]
}

func (p *python) pathAttribute(x atom, name string) value {
	stem, extension := splitExtension(baseName(x.text))
	switch name {
	case "parent":
		return valueOf(pathname, cmp.Or(folderName(x.text), "."))
	case "parents":
		return p.listOfTexts(pathname, isWild(x.text), []string{path.Dir(x.text), path.Join(x.text, "../.."), path.Join(x.text, "../../..")})
	case "name":
		return textOf(baseName(x.text))
	case "stem":
		return textOf(stem)
	case "suffix":
		if extension == "" && isWild(stem) {
			extension = anyName
		}
		return textOf(extension)
	case "path": // of an entry from os.scandir
		return textOf(x.text)
	case "parts":
		return p.listOfTexts(text, isWild(x.text), strings.Split(x.text, "/"))
	}
	return value{{kind: partial, object: &object{callee: value{{kind: library, text: "pathlib.Path." + name}}, given: call{args: []value{{x}}}}}}
}

func onPaths(argument string, effect func(*analysis, string)) rule {
	return func(p *python, c call) value {
		for _, name := range c.arg(argument).paths() {
			effect(p.analysis, name)
		}
		return nil
	}
}

func reads(argument string) rule { return onPaths(argument, (*analysis).read) }

func writes(argument string) rule {
	return onPaths(argument, func(a *analysis, p string) { a.write(p, nil) })
}

func writesWithEnding(argument, ending string) rule {
	return onPaths(argument, func(a *analysis, p string) {
		if extension := path.Ext(p); extension != ending && (extension == "" || ending != ".png") && !strings.HasSuffix(p, anyText) {
			p += ending
		}
		a.write(p, nil)
	})
}

func opens(argument, mode, usualMode string) rule {
	return func(p *python, c call) (streams value) {
		for _, mode := range orElse(c.arg(mode), textOf(usualMode)).texts() {
			mode, _, _ = strings.Cut(mode, ":") // as in tarfile's "r:xz"
			for _, name := range c.arg(argument).paths() {
				switch {
				case mode == "w":
					p.write(name, &script{origin: p.here()})
				case strings.ContainsAny(mode, "wax+") || isWild(mode):
					p.write(name, nil)
				default:
					p.read(name)
				}
				streams = union(streams, valueOf(stream, name))
			}
		}
		return orElse(streams, value{{kind: stream}})
	}
}

func (p *python) openDescriptor(c call) value {
	if flags := c.arg("1 flags"); len(flags) == 1 && flags[0].text == "os.O_RDONLY" {
		return both(reads("0 path"), returns(someCount))(p, c)
	}
	return both(writes("0 path"), returns(someCount))(p, c)
}

func (p *python) fileInput(c call) value {
	names := c.argOrAny("0 files").each(func(x atom) value {
		if x.kind == sequence {
			return value{x}.element()
		}
		return value{x}
	})
	if mayEdit, _ := orElse(c.arg("1 inplace"), none).truth(); mayEdit {
		return writes("0")(p, call{args: []value{names}})
	}
	return reads("0")(p, call{args: []value{names}})
}

func (p *python) writeText(c call) value {
	return onPaths("0", func(a *analysis, name string) { a.write(name, &script{text: c.arg("1 data").only(), origin: a.here()}) })(p, c)
}

// writeMethod is a document's, which takes a file's name, or a stream's, which takes any text.
func (p *python) writeMethod(c call) value {
	for _, x := range c.arg("0 file file_or_filename") {
		if x.kind == pathname || x.kind == text && path.Ext(x.text) != "" && plainFileName.MatchString(x.text) && !strings.Contains(x.text, " ") {
			p.write(x.text, nil)
		} else if x.kind != stream && (strings.HasPrefix(c.name, "xml") || strings.HasPrefix(c.name, "lxml") || strings.Contains(strings.ToLower(c.name), "pdf")) {
			p.write(x.String(), nil)
		}
	}
	return nil
}

func transfers(effect func(a *analysis, from, to string)) rule {
	return func(p *python, c call) value {
		to := c.argOrAny("1 dst target")
		for _, pair := range combinations([]value{c.argOrAny("0 src"), to}) {
			effect(p.analysis, pair[0], pair[1])
		}
		return to
	}
}

func (p *python) temporary(c call) value {
	name := temporaryName
	if folder := c.arg("dir"); folder != nil && folder.only() != "None" && !isWild(folder.only()) {
		name = joinPaths(folder.only(), "tmp-file")
		p.made[p.names(name, false)[0]] = &madeFile{}
	}
	switch {
	case strings.HasSuffix(c.name, "File"):
		return valueOf(stream, name)
	case strings.HasSuffix(c.name, "mkstemp"):
		return p.list(false, someCount, textOf(name))
	}
	return textOf(name)
}

func joins(k kind) rule {
	return func(_ *python, c call) value {
		return compute(k, func(parts []string) string {
			if k == pathname {
				return path.Clean(joinPaths(parts...))
			}
			return joinPaths(parts...)
		}, c.args...)
	}
}

func converts(k kind, convert func(*python, string) string) rule {
	return func(p *python, c call) value {
		return compute(k, func(s []string) string { return convert(p, s[0]) }, c.arg("0 path"))
	}
}

func (p *python) normalized(name string) string {
	if strings.ContainsAny(name, " '\"") {
		return anyText // it may be quoted
	}
	return path.Clean(name)
}

func (p *python) fullPath(name string) string { return textOf(p.absolute(name)...).only() }

func (p *python) realPath(name string) string {
	return textOf(p.names(name, true)...).each(func(x atom) value {
		return textOf(p.expanded(joinPaths(when(isOutside(x.text), "", workspaceRoot), x.text)))
	}).only()
}

func (p *python) expanded(name string) string {
	if rest, found := strings.CutPrefix(name, "~"); found {
		return homeRoot + rest
	} else if strings.Contains(name, "$") {
		return anyText
	}
	return name
}

func splits(split func(string) (string, string)) rule {
	return func(p *python, c call) value {
		return c.arg("0").each(func(x atom) value {
			first, second := split(x.String())
			if second == "" && isWild(first) {
				second = anyName
			}
			return p.list(false, textOf(first), textOf(second))
		})
	}
}

func (p *python) relativePath(c call) value {
	return compute(when(c.name == "os.path.relpath", text, pathname), func(s []string) string {
		if rest, found := strings.CutPrefix(p.fullPath(s[0])+"/", p.fullPath(s[1])+"/"); found {
			return path.Clean(rest)
		}
		return anyText
	}, c.arg("0"), orElse(c.arg("1 start"), textOf(".")))
}

func (p *python) renamedPath(c call) value {
	return compute(pathname, func(s []string) string {
		stem, extension := splitExtension(baseName(s[0]))
		name := map[string]string{"pathlib.Path.with_suffix": stem + s[1], "pathlib.Path.with_name": s[1], "pathlib.Path.with_stem": s[1] + extension}[c.name]
		return joinPaths(folderName(s[0]), name)
	}, c.arg("0"), c.arg("1"))
}

func tests(holds func(File) bool) rule {
	return func(p *python, c call) value {
		return c.arg("0").each(func(x atom) value { return p.test(x.String(), holds) })
	}
}

func (p *python) listFiles(c call) value {
	var found []string
	for _, s := range combinations([]value{orElse(c.arg("0 path pathname"), textOf(".")), orElse(c.arg("1 pattern"), textOf("*"))}) {
		switch folder := escapeGlob(s[0]); c.name {
		case "glob.glob", "glob.iglob":
			if c.keywords["root_dir"] != nil {
				return anything
			}
			found = append(found, p.glob(s[0], false)...)
		case "os.listdir":
			for _, name := range p.glob(folder+"/*", true) {
				found = append(found, baseName(name))
			}
		case "pathlib.Path.rglob":
			found = append(found, p.glob(folder+"/**/"+s[1], true)...)
		default:
			found = append(found, p.glob(folder+"/"+s[1], true)...)
		}
	}
	if !strings.HasPrefix(c.name, "pathlib") && c.name != "os.scandir" {
		return p.listOfTexts(text, true, found)
	}
	for i := range found {
		found[i] = path.Clean(found[i])
	}
	return p.listOfTexts(pathname, true, found)
}

func (p *python) walkFolders(c call) value {
	top := c.argOrAny("0 top").only()
	k := when(c.name == "os.walk", text, pathname)
	below, isWhole := p.walk(top)
	if !isWhole || len(below) > maxItems {
		return p.list(true, p.list(false, valueOf(k, top+"/"+anyText), p.list(true, textOf(anyName)), p.list(true, textOf(anyName))))
	}
	contents := map[string]map[bool][]string{"": {}}
	for _, f := range below {
		folder := folderName(f.Name)
		if contents[folder] == nil {
			contents[folder] = map[bool][]string{}
		}
		contents[folder][f.IsFolder] = append(contents[folder][f.IsFolder], baseName(f.Name))
	}
	var steps []value
	for _, folder := range slices.Sorted(maps.Keys(contents)) {
		name := valueOf(k, strings.TrimSuffix(joinPaths(top, folder), "/"))
		steps = append(steps, p.list(false, name, p.listOfTexts(text, true, contents[folder][true]), p.listOfTexts(text, true, contents[folder][false])))
	}
	return p.list(true, steps...)
}

func (p *python) matchName(c call) value {
	if name, glob := c.arg("0").only(), c.arg("1").only(); !isWild(name + glob) {
		return boolean(globTest(glob, 0)(name))
	}
	return anything
}
