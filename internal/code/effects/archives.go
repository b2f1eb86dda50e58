package effects

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"cmp"
	"compress/gzip"
	"errors"
	"io"
	"path"
	"strings"
)

// unpackArchive is unpack for an archive in the workspace. It names the files that the archive would write over, and no others.
func (a *analysis) unpackArchive(what, archive, folder string) {
	a.read(archive)
	name := a.names(archive, true)[0]
	var members []string
	if _, found := a.find(name); found && a.made[name] == nil && !a.Unsettled && !isWild(folder) && !isOutside(a.names(folder, true)[0]) {
		data, _ := a.Read(name, MaxRead) // without it, there are no members
		a.spend(len(data) / 100)
		members = archiveMembers(data)
	}
	if members == nil {
		a.unpack(what, folder)
		return
	}
	a.makeFolder(folder)
	a.made[path.Join(a.names(folder, true)[0], anyText)] = &madeFile{}
	for _, member := range members {
		a.spend(1)
		a.alter(path.Join(folder, member), false)
	}
}

// archiveMembers lists a zip or tar archive. It returns nil unless it can list all of it, and all is plain files and folders.
func archiveMembers(data []byte) (names []string) {
	if archive, err := zip.NewReader(bytes.NewReader(data), int64(len(data))); err == nil {
		for _, f := range archive.File {
			names = append(names, f.Name)
		}
		return names
	}
	var stream io.Reader = bytes.NewReader(data)
	if unpacked, err := gzip.NewReader(bytes.NewReader(data)); err == nil {
		stream = unpacked
	}
	limited := &io.LimitedReader{R: stream, N: 4 * MaxRead}
	for archive := tar.NewReader(limited); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) && limited.N > 0 {
			return names
		} else if err != nil || header.Typeflag != tar.TypeReg && header.Typeflag != tar.TypeDir {
			return nil
		}
		names = append(names, header.Name)
	}
}

func (a *analysis) tar(c *invocation) {
	if len(c.args) > 0 && !strings.HasPrefix(c.args[0], "-") {
		c = parseOptions(append([]string{"-" + c.args[0]}, c.args[1:]...), commands["tar"].valued)
	}
	switch archives := c.values("f file"); {
	case c.has("x extract") && !c.has("O to-stdout"):
		a.unpackArchive("tar", when(c.has("strip-components transform"), anyText, orJust(archives, anyText)[0]), orJust(c.values("C directory"), ".")[0])
	case c.has("c r u A create append update delete"):
		a.writeAll(archives...)
	}
	if c.has("remove-files") {
		for _, name := range c.operands {
			a.remove(joinPaths(append(c.values("C directory"), name)...))
		}
	}
	a.readOperands(c)
}

func (a *analysis) zip(c *invocation) {
	if a.readOperands(c); c.name == "unzip" && !c.has("l t p v Z") {
		a.unpackArchive(c.name, when(c.has("j"), anyText, orJust(c.operands, anyText)[0]), orJust(c.values("d"), ".")[0])
	} else if c.name == "zip" && len(c.operands) > 0 {
		if a.writeAll(c.operands[0] + when(path.Ext(c.operands[0]) == "", ".zip", "")); c.has("m") {
			a.removeAll(c.from(1)...)
		}
	}
}

func (a *analysis) compress(c *invocation) {
	ending := map[byte]string{'g': ".gz", 'b': ".bz2", 'x': ".xz", 'u': ".xz"}[c.name[0]]
	for _, file := range c.operands {
		if a.read(file); c.has("c l t stdout") {
			continue
		} else if c.has("r S") {
			a.unknown(c.name, "it replaces files with others")
		} else if strings.Contains(c.name, "un") || c.has("d decompress") {
			a.writeAll(strings.TrimSuffix(strings.Replace(file, ".tgz", ".tar", 1), ending))
		} else {
			a.writeAll(file + ending)
		}
		if !c.has("k keep") {
			a.remove(file)
		}
	}
}

func (p *python) openArchive(c call) value {
	p.archives = union(p.archives, opens("0 file name", "1 mode", "r")(p, c).each(func(x atom) value { return textOf(cmp.Or(x.text, anyText)) }))
	return nil
}

// unpacks is for a function that is given an archive or, without that argument, a method of the one that was opened last.
func unpacks(archive, folder string) rule {
	return func(p *python, c call) value {
		for _, name := range orElse(c.arg(folder), textOf(".")).texts() {
			p.unpackArchive(lastPart(c.name), orElse(c.arg(archive), p.archives).only(), name)
		}
		return nil
	}
}

func (p *python) makeArchive(c call) value {
	endings := map[string]string{"zip": ".zip", "tar": ".tar", "gztar": ".tar.gz", "bztar": ".tar.bz2", "xztar": ".tar.xz"}
	names := compute(text, concatenate, c.arg("0 base_name"), textOf(cmp.Or(endings[c.arg("1 format").only()], "."+anyName)))
	writes("0")(p, call{args: []value{names}})
	return names
}
