package runner

import (
	"archive/tar"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/countersign/countersign/backends"
	"github.com/countersign/countersign/internal/config"
	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/internal/guest/tree"
	"github.com/countersign/countersign/internal/runner/ledger"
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

// Put uploads a file to a session.
func (r *Runner) Put(ctx context.Context, u Upload, contents io.Reader) (file signals.File, err error) {
	if err := checkUploadName(u.Name); err != nil {
		return file, err
	}
	err = r.upload(ctx, u, contents, func(sandbox backends.Sandbox, _ *config.Profile) ([]signals.File, error) {
		hash := sha256.New()
		if err := sandbox.Put(ctx, u.Name, u.Size, u.Attributes.Attach(io.NopCloser(io.TeeReader(contents, hash)))); err != nil {
			return nil, err
		}
		file = signals.File{Name: u.Name, Size: u.Size, SHA256: hex.EncodeToString(hash.Sum(nil))}
		return []signals.File{file}, nil
	})
	return file, err
}

// PutFolder uploads a tar archive into a folder of a session, and returns its files. If it breaks off, the files that
// had arrived stay. It returns errors.ErrUnsupported, having read nothing, if the sandbox takes only single files.
func (r *Runner) PutFolder(ctx context.Context, u Upload, archive io.Reader) (files []signals.File, err error) {
	if err := checkUploadName(u.Name); err != nil && u.Name != "." {
		return nil, err
	}
	err = r.upload(ctx, u, archive, func(sandbox backends.Sandbox, p *config.Profile) ([]signals.File, error) {
		target, ok := sandbox.(workspace.Sandbox)
		if !ok {
			return nil, errors.ErrUnsupported
		}
		err := target.Unpack(ctx, false, func(w io.Writer) (err error) {
			files, err = relay(w, archive, u.Name, p)
			return err
		})
		return files, err
	})
	return files, err
}

// relay copies an archive into a folder of the workspace, within a profile's limits, and hashes its files.
func relay(w io.Writer, archive io.Reader, folder string, p *config.Profile) (files []signals.File, err error) {
	out := tar.NewWriter(w)
	// The folder itself comes first, since it may be empty.
	if folder != "." {
		err = out.WriteHeader(tree.Entry{Name: tree.Name(tree.Workspace + folder), Kind: tree.Folder}.Header())
	}
	var total Upload
	var failure error // the sandbox's, as against the archive's
	err = cmp.Or(err, tree.Read(archive, func(entry tree.Entry, contents io.Reader) error {
		name := path.Join(folder, string(entry.Name))
		if entry.Name = tree.Name(name); entry.Kind == tree.Link && !entry.StaysInside() {
			return fmt.Errorf("%.300q is a link that could lead out of the workspace", name)
		}
		total.Size, total.Entries = total.Size+entry.Size, total.Entries+1
		entry.Name = tree.Workspace + entry.Name
		if failure = checkFits(total, p); failure == nil {
			failure = out.WriteHeader(entry.Header())
		}
		if failure != nil || entry.Kind != tree.File {
			return failure
		}
		hash := sha256.New()
		if _, err := io.Copy(io.MultiWriter(hash, recordingWriter{out, &failure}), contents); err != nil {
			return fmt.Errorf("the upload broke off (%w)", err)
		}
		files = append(files, signals.File{Name: strings.ToValidUTF8(name, "\ufffd"), Size: entry.Size, SHA256: hex.EncodeToString(hash.Sum(nil))})
		return nil
	}))
	if failure != nil {
		return files, failure
	} else if err != nil {
		return files, fmt.Errorf("%w: %w; the %d files before that were uploaded", backends.ErrRefused, err, len(files))
	}
	return files, out.Close()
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

// upload has send put files in a session's sandbox, and records those that it returns.
func (r *Runner) upload(ctx context.Context, u Upload, body io.Reader, send func(backends.Sandbox, *config.Profile) ([]signals.File, error)) error {
	// Blocks that are approved were shown the files as they are, and so go first.
	s, err := r.Ledger.Session(u.Session)
	if err != nil {
		return err
	} else if err := r.awaitQueued(ctx, s); err != nil {
		return err
	}
	unlock, err := r.turn(ctx, sessionKey(u.Session))
	if err != nil {
		return err
	}
	defer unlock()
	defer r.Touch(u.Session)
	ended, done := r.beginUpload(u.Session, body)
	defer done()
	s, sandbox, err := r.sandboxForUpload(ctx, u)
	if err != nil {
		return err
	}
	by := signals.Writer{UploadedBy: u.By, At: time.Now().UTC()}
	// Before the first byte, so that no crash leaves a file that an approval does not know of.
	err = r.updateSession(s, func(now *ledger.Session) {
		if now.UploadCount++; now.Checkpointed {
			addUnsaved(now, by)
		}
		s = *now
	})
	if err != nil {
		return err
	}
	defer func() { go r.Cluster.SessionChanged(r.life, u.Session) }()
	files, sendErr := send(sandbox, r.Config.Profiles[s.Profile])
	err = r.updateSession(s, func(s *ledger.Session) { recordUploads(s, u, files) })
	if s.Checkpointed {
		err = cmp.Or(err, r.settleSave(s, by, r.scan(r.life, s, sandbox, by).save(r.life)))
	}
	r.refreshViews(s.Name)
	if sendErr != nil {
		return cmp.Or(context.Cause(ended), sendErr)
	}
	return err
}

// beginUpload lets a close or a restart end the upload that holds a session, by closing its body.
func (r *Runner) beginUpload(session string, body io.Reader) (ended context.Context, done func()) {
	ended, end := context.WithCancelCause(context.Background())
	stop := context.AfterFunc(ended, func() {
		if closer, ok := body.(io.Closer); ok {
			closer.Close()
		}
	})
	r.mu.Lock()
	defer r.mu.Unlock()
	r.uploads[session] = end
	return ended, func() {
		stop()
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.uploads, session)
	}
}

func (r *Runner) endUpload(session, how string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if end := r.uploads[session]; end != nil {
		end(fmt.Errorf("%w: it was %s during the upload", ErrSessionUnusable, how))
	}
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

func (r *Runner) sandboxForUpload(ctx context.Context, u Upload) (ledger.Session, backends.Sandbox, error) {
	s, err := r.usable(ctx, u.Session)
	if err != nil {
		return s, nil, err
	}
	p := r.Config.Profiles[s.Profile]
	made := p.Sandbox("")
	if isAwake(s) {
		made = *s.Made
	}
	others := slices.DeleteFunc(slices.Clone(s.Uploads), func(f signals.File) bool { return strings.TrimSuffix(f.Name, "/") == u.Name })
	switch err = checkFits(u, p); {
	case len(made.Egress) > 0 && !made.Unsandboxed && !p.UploadsWithEgress:
		err = fmt.Errorf("%w: code in profile %s can reach the network, and could send the file out: to accept that, set allow_uploads_with_egress = true in the profile", backends.ErrRefused, p.Name)
	case err != nil:
	case !listFits(append(others, signals.File{Name: u.Name})):
		err = fmt.Errorf("%w: a session takes at most %d uploads, with %d KiB of names: upload the files as one folder", backends.ErrRefused, maxUploads, maxUploadNames>>10)
	case s.Asleep && s.Made.Settings != made.Settings:
		err = fmt.Errorf("%w: %s", ErrSessionUnusable, profileChanged(s).Reason)
	case !isAwake(s):
		var image backends.Image
		image, err = r.Resolve(ctx, s.Profile)
		made = p.Sandbox(image.ID)
	}
	if err != nil {
		return s, nil, err
	}
	sandbox, err := r.sandboxOf(ctx, s, made)
	if errors.Is(err, errFilesUnusable) {
		err = fmt.Errorf("%w: %s", ErrSessionUnusable, r.filesUnusable(s.Name, err).Reason)
	}
	return s, sandbox, err
}
