package tree

import (
	"archive/tar"
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"syscall"
	"time"
)

// PartialPrefix starts the name of a file that is still being written.
const PartialPrefix = ".countersign-partial-"

// hashRecord is where an archive gives a file's hash. Other programs pass over a comment in silence.
const hashRecord = "comment"

// incompleteRecord is where an archive says why it ends early.
const incompleteRecord = "COUNTERSIGN.incomplete"

// ErrIncomplete means that the sender of an archive had to leave some files out. Those that it sent are whole.
var ErrIncomplete = errors.New("some files were left out")

// WriteIncomplete is Write for a sender that has to leave files out. In place of its end, the archive has the reason,
// which Read returns. It always fails, so that the transfer does too.
func WriteIncomplete(w io.Writer, entries []Entry, open func(Entry) (io.ReadCloser, error), why string) error {
	archive := tar.NewWriter(w)
	if err := writeEntries(archive, entries, open); err != nil {
		return err
	}
	return cmp.Or(archive.WriteHeader(&tar.Header{Typeflag: tar.TypeXGlobalHeader, PAXRecords: map[string]string{incompleteRecord: why}}), archive.Flush(), ErrIncomplete)
}

// Header returns the entry as a tar archive has it.
func (e Entry) Header() *tar.Header {
	kinds := map[Kind]byte{File: tar.TypeReg, Folder: tar.TypeDir, Link: tar.TypeSymlink}
	header := &tar.Header{
		Format: tar.FormatPAX, Typeflag: kinds[e.Kind], Name: string(e.Name), Linkname: string(e.Target),
		Mode: int64(e.Mode), ModTime: time.Unix(0, e.Modified), Size: e.Size,
	}
	if e.SameAs != "" {
		header.Typeflag, header.Linkname, header.Size = tar.TypeLink, string(e.SameAs), 0
	}
	if e.SHA256 != "" {
		header.PAXRecords = map[string]string{hashRecord: e.SHA256}
	}
	return header
}

// Write writes entries as a tar archive. It calls open for each file's contents.
func Write(w io.Writer, entries []Entry, open func(Entry) (io.ReadCloser, error)) error {
	archive := tar.NewWriter(w)
	if err := writeEntries(archive, entries, open); err != nil {
		return err
	}
	return archive.Close()
}

func writeEntries(archive *tar.Writer, entries []Entry, open func(Entry) (io.ReadCloser, error)) error {
	buffer := make([]byte, 256<<10)
	for _, entry := range entries {
		if err := archive.WriteHeader(entry.Header()); err != nil {
			return err
		}
		if entry.Kind != File || entry.SameAs != "" {
			continue
		}
		contents, err := open(entry)
		if err != nil {
			return err
		}
		copied, err := io.CopyBuffer(archive, io.LimitReader(contents, entry.Size), buffer)
		if err = cmp.Or(err, contents.Close()); err != nil {
			return err
		} else if copied < entry.Size {
			return fmt.Errorf("%.300q changed while it was read", entry.Name)
		}
	}
	return nil
}

// Pipe runs write in the background, and returns what it writes. Its error ends the reading, and closing the reader fails its writes.
func Pipe(write func(io.Writer) error) io.ReadCloser {
	r, w := io.Pipe()
	go func() { w.CloseWithError(write(w)) }()
	return r
}

// Read calls visit for each entry of a tar archive. It refuses a name that leads out, and any other kind of entry.
// A hash is only what the archive claims.
func Read(r io.Reader, visit func(entry Entry, contents io.Reader) error) error {
	for archive := tar.NewReader(r); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("read the tar archive, which must be whole and not compressed: %w", err)
		}
		entry := Entry{Name: Name(path.Clean(header.Name)), Mode: header.FileInfo().Mode().Perm(), Modified: header.ModTime.UnixNano()}
		switch header.Typeflag {
		case tar.TypeXGlobalHeader: // as "git archive" writes
			if why := header.PAXRecords[incompleteRecord]; why != "" {
				return fmt.Errorf("%w: %.2000s", ErrIncomplete, why)
			}
			continue
		case tar.TypeReg:
			entry.Kind, entry.Size, entry.SHA256 = File, header.Size, header.PAXRecords[hashRecord]
		case tar.TypeDir:
			entry.Kind = Folder
		case tar.TypeSymlink:
			entry = Entry{Name: entry.Name, Kind: Link, Target: Name(header.Linkname)}
		case tar.TypeLink:
			entry.Kind, entry.SameAs, entry.SHA256 = File, Name(path.Clean(header.Linkname)), header.PAXRecords[hashRecord]
		default:
			return fmt.Errorf("%.300q is not a plain file, a folder or a symbolic link", header.Name)
		}
		if entry.Name == "." && entry.Kind == Folder {
			continue
		} else if !entry.Name.Valid() {
			return fmt.Errorf("%.300q is not a relative name of at most %d bytes that stays inside the folder", header.Name, MaxName)
		}
		if err := visit(entry, archive); err != nil {
			return err
		}
	}
}

// Placer puts entries under a folder. No name or link makes it write outside. After a folder, it needs a call to Finish.
type Placer struct {
	Root *os.Root
	// Exact keeps whole modes, hard links and every symbolic link. Otherwise only [Attributes] are kept, and a link must stay inside.
	Exact bool

	folders []Entry
	// parent is the folder that was last made sure of.
	parent string
	buffer []byte
}

// Place puts one entry in place of any file or link of its name. A failure leaves the older one whole.
func (p *Placer) Place(entry Entry, contents io.Reader) error {
	name := string(entry.Name)
	if entry.Kind == Folder {
		err := p.Root.MkdirAll(name, 0o755)
		if err == nil {
			p.folders = append(p.folders, entry)
		}
		return err
	}
	parent := path.Dir(name)
	if parent != p.parent {
		if err := p.Root.MkdirAll(parent, 0o755); err != nil {
			return err
		}
		p.parent = parent
	}
	partial := path.Join(parent, PartialPrefix+rand.Text())
	var err error
	if entry.SameAs != "" && !p.Exact {
		return errors.New("it is a hard link")
	} else if entry.SameAs != "" {
		err = p.Root.Link(string(entry.SameAs), partial)
	} else if entry.Kind == File {
		err = p.write(partial, entry, contents)
	} else if p.Exact || entry.StaysInside() && !p.hasLink(parent) {
		err = p.Root.Symlink(string(entry.Target), partial)
	} else {
		return errors.New("it is a link that could lead out of the folder")
	}
	if err == nil {
		err = p.Root.Rename(partial, name)
	}
	if err != nil || entry.SameAs != "" {
		_ = p.Root.Remove(partial) // a rename leaves it if both are names of one file
	}
	if errors.Is(err, fs.ErrExist) || errors.Is(err, syscall.EISDIR) {
		return errors.New("a folder has that name")
	}
	return err
}

func (p *Placer) hasLink(dir string) bool {
	for ; dir != "."; dir = path.Dir(dir) {
		if info, err := p.Root.Lstat(dir); err != nil || !info.IsDir() {
			return true
		}
	}
	return false
}

func (p *Placer) write(name string, entry Entry, contents io.Reader) error {
	mode := fs.FileMode(0o644)
	if entry.Mode&0o100 != 0 {
		mode = 0o755
	}
	f, err := p.Root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	if p.buffer == nil {
		p.buffer = NewBuffer()
	}
	_, _, err = CopySparse(f, contents, p.buffer)
	if err = cmp.Or(err, f.Close()); err != nil {
		return err
	}
	return p.setModeAndTime(name, entry)
}

func (p *Placer) setModeAndTime(name string, entry Entry) error {
	if !p.Exact && entry.Modified == 0 {
		return nil
	}
	err := p.Root.Chtimes(name, time.Time{}, time.Unix(0, entry.Modified))
	if p.Exact {
		return cmp.Or(err, p.Root.Chmod(name, entry.Mode))
	} else if errors.Is(err, fs.ErrPermission) { // only its owner may set a folder's time, though others may write in it
		return nil
	}
	return err
}

// Finish gives the folders their modes and times, now that nothing more will be put in them.
func (p *Placer) Finish() (err error) {
	for _, folder := range slices.Backward(p.folders) {
		err = cmp.Or(err, p.setModeAndTime(string(folder.Name), folder))
	}
	return err
}
