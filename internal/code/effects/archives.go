package effects

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"path"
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
