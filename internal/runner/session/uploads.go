package session

import (
	"archive/tar"
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode"

	"github.com/countersign/countersign/backends"
	"github.com/countersign/countersign/internal/config"
	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/internal/runner/ledger"
	"github.com/countersign/countersign/internal/runner/scheduler"
	"github.com/countersign/countersign/internal/sandbox"
	"github.com/countersign/countersign/internal/tree"
	"github.com/countersign/countersign/internal/workspace"
	"github.com/countersign/countersign/signals"
)

const (
	// These keep the list that every approval shows within one payload.
	maxUploads     = 1000
	maxUploadNames = 64 << 10
	// listedSingly is the most files of a folder that approvals list one by one. A larger folder takes one line.
	listedSingly = 100
	// maxFolderEntries bounds a folder in a profile with no max_files.
	maxFolderEntries = 200_000
)

// Upload says what is about to be sent, so that limits are checked before any of it is.
type Upload struct {
	Session string
	// Name is the file's or the folder's in the workspace. A folder's may be ".".
	Name string
	By   string
	// IsFolder means that the contents are a tar archive.
	IsFolder bool
	// Size is the bytes in all files, and Entries the number of files, folders and links. For a folder, either may be left zero.
	Size, Entries int64
	// Attributes are a single file's.
	Attributes tree.Attributes
}

func checkUploadName(name string) error {
	if strings.ContainsFunc(name, unicode.IsControl) {
		return fmt.Errorf("%w: the name holds a control character: rename the file", backends.ErrRefused)
	}
	return checkFileName(name)
}

// receiver takes in the files of one upload.
type receiver struct {
	profile *config.Profile
	// copyOf may give a copy of a file of that size, for the store.
	copyOf func(size int64) *workspace.Arrival
	// sent has the files, with their hashes, and the links.
	sent []tree.Entry
}

// send puts an upload in a sandbox, and returns the files that arrived.
func (r *receiver) send(ctx context.Context, box backends.Sandbox, u Upload, contents io.Reader) (files []signals.File, err error) {
	putFile := func(entry tree.Entry, contents io.Reader) error {
		switch entry.Kind {
		case tree.Link:
			return fmt.Errorf("%w: %.300q is a link, and this session's sandbox takes only plain files: remove it", backends.ErrRefused, entry.Name)
		case tree.Folder:
			return nil
		}
		return box.Put(ctx, string(entry.Name), entry.Size, entry.Attributes().Attach(io.NopCloser(contents)))
	}
	target, takesArchives := box.(sandbox.Checkpointer)
	each := func(put func(tree.Entry, io.Reader) error) ([]signals.File, error) {
		if u.IsFolder {
			return r.relay(contents, u.Name, put)
		}
		return r.hashing(u.Attributes.File(u.Name, u.Size), contents, put)
	}
	editor, hasGuest := box.(sandbox.Editor)
	if !takesArchives || !u.IsFolder && !hasGuest {
		return each(putFile)
	}
	err = target.Unpack(ctx, false, func(w io.Writer) (err error) {
		out, buffer := tar.NewWriter(w), tree.NewBuffer()
		files, err = each(func(entry tree.Entry, contents io.Reader) error {
			if entry.Name = tree.Workspace + entry.Name; entry.Modified == 0 {
				entry.Modified = time.Now().UnixNano()
			}
			failure := out.WriteHeader(entry.Header())
			if failure != nil || entry.Kind != tree.File {
				return failure
			} else if n, err := io.CopyBuffer(recordingWriter{out, &failure}, io.LimitReader(contents, entry.Size), buffer); (err != nil || n < entry.Size) && failure == nil {
				return fmt.Errorf("%w: the upload broke off (%w)", backends.ErrRefused, cmp.Or(err, io.ErrUnexpectedEOF))
			}
			return failure
		})
		if err != nil {
			return err
		}
		return out.Close()
	})
	if err != nil && !u.IsFolder {
		return nil, err
	} else if !u.IsFolder { // in a folder, two names may lead to one file
		_ = editor.Assume(ctx, r.sent) // failing that, it reads the file
	}
	return files, err
}

// hashing has put store an entry. If that is a file, it returns it with its hash.
func (r *receiver) hashing(entry tree.Entry, contents io.Reader, put func(tree.Entry, io.Reader) error) (files []signals.File, err error) {
	hash, sum := sha256.New(), ""
	var copies io.Writer = hash
	if arrival := r.copyOf(entry.Size); arrival != nil {
		copies = together{hash, arrival}
		defer func() { arrival.Finish(sum) }()
	}
	if err := put(entry, io.TeeReader(contents, copies)); err != nil || entry.Kind == tree.Folder {
		return nil, err
	} else if entry.Kind == tree.File {
		sum = hex.EncodeToString(hash.Sum(nil))
	}
	if r.sent = append(r.sent, tree.Entry{Name: entry.Name, SHA256: sum}); entry.Kind == tree.Link {
		return nil, nil
	}
	return []signals.File{{Name: strings.ToValidUTF8(string(entry.Name), "\ufffd"), Size: entry.Size, SHA256: sum}}, nil
}

// together writes at the same time to two writers that never fail.
type together [2]io.Writer

func (t together) Write(p []byte) (int, error) {
	var first sync.WaitGroup
	defer first.Wait()
	first.Go(func() { _, _ = t[0].Write(p) })
	return t[1].Write(p)
}

// relay has put store each entry of an archive in a folder of the workspace, within a profile's limits.
func (r *receiver) relay(archive io.Reader, folder string, put func(tree.Entry, io.Reader) error) (files []signals.File, err error) {
	// The folder itself comes first, since it may be empty.
	if folder != "." {
		if err := put(tree.Entry{Name: tree.Name(folder), Kind: tree.Folder}, nil); err != nil {
			return nil, err
		}
	}
	var total Upload
	var failure error // the sandbox's, as against the archive's
	err = tree.Read(archive, func(entry tree.Entry, contents io.Reader) error {
		if entry.Name = tree.Name(path.Join(folder, string(entry.Name))); entry.Kind == tree.Link && !entry.StaysInside() {
			return fmt.Errorf("%.300q is a link that could lead out of the workspace", entry.Name)
		} else if entry.SameAs != "" {
			return fmt.Errorf("%.300q is a hard link: make the archive with tar --hard-dereference", entry.Name)
		}
		total.Size, total.Entries = total.Size+entry.Size, total.Entries+1
		if failure = checkFits(total, r.profile); failure == nil {
			var file []signals.File
			file, failure = r.hashing(entry, contents, put)
			files = append(files, file...)
		}
		return failure
	})
	if err != nil && failure == nil {
		failure = fmt.Errorf("%w: %w", backends.ErrRefused, err)
	}
	if errors.Is(failure, backends.ErrRefused) {
		failure = fmt.Errorf("%w; the %d files before that were uploaded", failure, len(files))
	}
	return files, failure
}

// recordingWriter notes the error of a write.
type recordingWriter struct {
	io.Writer
	failure *error
}

func (w recordingWriter) Write(p []byte) (n int, err error) {
	n, *w.failure = w.Writer.Write(p)
	return n, *w.failure
}

func checkFits(u Upload, p *config.Profile) error {
	if p.Workspace.Bytes > 0 && u.Size > p.Workspace.Bytes {
		return fmt.Errorf("%w: it is %s, and the profile's workspace_size is %s", backends.ErrNoSpace, display.Bytes(u.Size), display.Bytes(p.Workspace.Bytes))
	} else if most := cmp.Or(p.MaxFiles, maxFolderEntries); u.Entries >= most {
		return fmt.Errorf("%w: it has %d files and folders, and the workspace holds fewer than %d (max_files)", backends.ErrNoSpace, u.Entries, most)
	}
	return nil
}

// Put uploads a file or a folder to a session, and returns the files. If a folder breaks off, the files that had arrived stay.
func (op Op) Put(ctx context.Context, u Upload, contents io.Reader) (files []signals.File, err error) {
	if err := checkUploadName(u.Name); err != nil && (u.Name != "." || !u.IsFolder) {
		return nil, err
	}
	// Blocks that are approved were shown the files as they are, and so go first.
	request := scheduler.Request{ID: "upload:" + rand.Text(), Owner: sessionKey(u.Session), IsUpload: true, At: time.Now()}
	op.Scheduler.Add(request)
	defer op.Scheduler.Remove(request.ID)
	isBrief := func(o scheduler.Obstacle) bool { return o != scheduler.Halted && o != scheduler.Unsaved }
	if obstacle := op.Scheduler.Begin(ctx, request.ID, isBrief); obstacle == scheduler.Unsaved {
		return nil, errUnsaved
	} else if obstacle == scheduler.Halted {
		return nil, fmt.Errorf("%w: an approved block must go first, and its profile is halted: see `countersign halts`", ErrSessionUnusable)
	} else if obstacle != scheduler.None {
		return nil, context.Cause(ctx)
	}
	op.Scheduler.Finish(request.ID) // a block that is approved meanwhile waits a moment, since most uploads are short
	err = op.do(ctx, request.Owner, func(t Turn) (err error) {
		files, err = t.receive(ctx, u, contents)
		return err
	})
	return files, err
}

func (t Turn) receive(ctx context.Context, u Upload, contents io.Reader) ([]signals.File, error) {
	defer t.Touch(u.Session)
	ended, done := t.beginUpload(contents)
	defer done()
	s, box, err := t.sandboxForUpload(ctx, u)
	if err != nil {
		return nil, err
	}
	by := signals.Writer{UploadedBy: u.By, At: time.Now().UTC()}
	// Before the first byte, so that no crash leaves a file that an approval does not know of.
	err = t.updateSession(s, func(now *ledger.Session) {
		if now.UploadCount++; now.Checkpointed {
			addUnsaved(now, by)
		}
		s = *now
	})
	if err != nil {
		return nil, err
	}
	defer t.tellChanged(u.Session)
	r := &receiver{profile: t.Config.Profiles[s.Profile], copyOf: func(int64) *workspace.Arrival { return nil }}
	if tracksWorkspace(s) {
		r.copyOf = func(size int64) *workspace.Arrival { return t.Store.Receive(storeKey(s), size) }
		defer t.Store.DropArrivals(storeKey(s))
	}
	files, sendErr := r.send(ctx, box, u, contents)
	err = t.updateSession(s, func(s *ledger.Session) { recordUploads(s, u, files) })
	if s.Checkpointed {
		found := t.scan(t.Life, s, box, by)
		wholeFolder := ""
		if found.step.Path = u.Name; sendErr == nil && u.IsFolder {
			wholeFolder = u.Name
		}
		if found.err == nil {
			found.next = found.next.Uploaded(r.sent, wholeFolder, by)
			if sendErr != nil && len(found.step.With)+len(found.last.Compare(found.next, new(signals.Step), 1)) == 0 {
				found.step.Kind = signals.StepSetup // nothing arrived
			}
		}
		err = cmp.Or(err, t.settleSave(s, by, found.save(t.Life)))
	}
	if sendErr != nil {
		err = cmp.Or(context.Cause(ended), sendErr)
	}
	return files, err
}

// beginUpload lets a close, a restart or the host's end stop the upload that is being served, by closing its body.
func (t Turn) beginUpload(body io.Reader) (ended context.Context, done func()) {
	ended, end := context.WithCancelCause(t.Life)
	stop := context.AfterFunc(ended, func() {
		if closer, ok := body.(io.Closer); ok {
			closer.Close()
		}
	})
	t.with(t.key, func(o *owner) { o.endUpload = end })
	return ended, func() {
		stop()
		end(nil)
		t.with(t.key, func(o *owner) { o.endUpload = nil })
	}
}

func (h *Host) endUpload(session, how string) {
	h.with(sessionKey(session), func(o *owner) {
		if o.endUpload != nil {
			o.endUpload(fmt.Errorf("%w: it was %s during the upload", ErrSessionUnusable, how))
		}
	})
}

func recordUploads(s *ledger.Session, u Upload, files []signals.File) {
	s.UploadCount++
	names := map[string]bool{}
	whole, hash := signals.File{Name: u.Name + "/"}, sha256.New()
	for _, f := range files {
		names[f.Name], whole.Size = true, whole.Size+f.Size
		fmt.Fprintf(hash, "%s  %s\n", f.SHA256, f.Name)
	}
	s.Uploads = slices.DeleteFunc(s.Uploads, func(f signals.File) bool { return names[f.Name] })
	s.Overwritten = slices.DeleteFunc(s.Overwritten, func(use signals.Use) bool { return names[use.Name] })
	if len(files) > listedSingly || len(files) > 1 && !listFits(slices.Concat(s.Uploads, files)) {
		whole.SHA256 = hex.EncodeToString(hash.Sum(nil))
		s.Uploads, files = slices.DeleteFunc(s.Uploads, func(f signals.File) bool { return f.Name == whole.Name }), []signals.File{whole}
	}
	for _, f := range files {
		f.UploadedBy = u.By
		s.Uploads = append(s.Uploads, f)
	}
}

func listFits(uploads []signals.File) bool {
	names := 0
	for _, f := range uploads {
		names += len(f.Name)
	}
	return len(uploads) <= maxUploads && names <= maxUploadNames
}

func (t Turn) sandboxForUpload(ctx context.Context, u Upload) (ledger.Session, backends.Sandbox, error) {
	s, err := t.usable(ctx, u.Session)
	if err != nil {
		return s, nil, err
	}
	p := t.Config.Profiles[s.Profile]
	if err := cmp.Or(checkTakesUploads(p), checkFits(u, p)); err != nil {
		return s, nil, err
	}
	others := slices.DeleteFunc(slices.Clone(s.Uploads), func(f signals.File) bool { return strings.TrimSuffix(f.Name, "/") == u.Name })
	if !listFits(append(others, signals.File{Name: u.Name})) {
		return s, nil, fmt.Errorf("%w: a session takes at most %d uploads, with %d KiB of names: upload the files as one folder", backends.ErrRefused, maxUploads, maxUploadNames>>10)
	} else if stop := t.checkProfile(s); stop != nil {
		return s, nil, fmt.Errorf("%w: %s", ErrSessionUnusable, stop.Reason)
	}
	made := s.Made
	if !isAwake(s) || made.Settings != p.Sandbox("").Settings {
		image, err := t.Resolve(ctx, s.Profile)
		if err != nil {
			return s, nil, err
		}
		made = new(p.Sandbox(image.ID))
	}
	box, err := t.sandboxOf(ctx, s, *made)
	if errors.Is(err, errFilesUnusable) {
		err = fmt.Errorf("%w: %s", ErrSessionUnusable, t.filesUnusable(s.Name, err).Reason)
	}
	return s, box, err
}
