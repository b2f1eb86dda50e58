package runner

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"
	"unicode"

	"github.com/countersign/countersign/backends"
	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/internal/runner/ledger"
	"github.com/countersign/countersign/signals"
)

const (
	maxFileName = 255
	// These keep the list that every approval shows within one payload.
	maxUploads     = 1000
	maxUploadNames = 64 << 10
)

// ErrSessionUnusable means that a session is closed or lost, or that its profile has changed.
var ErrSessionUnusable = errors.New("the session cannot be used")

func checkFileName(name string) error {
	if !fs.ValidPath(name) || name == "." || len(name) > maxFileName {
		return fmt.Errorf("%w: a name must be a relative path inside the workspace, in UTF-8, of at most %d bytes", backends.ErrRefused, maxFileName)
	}
	return nil
}

// usable returns a session that files can be moved in. A session that has a sandbox keeps the image that it has.
func (r *Runner) usable(ctx context.Context, name string) (ledger.Session, error) {
	s, err := r.Ledger.Session(name)
	if err != nil {
		return s, err
	}
	c := Claimant{Session: name, Submitter: s.Owner}
	if s.Made != nil {
		c.Sandbox = *s.Made
	}
	s, stop, err := r.CheckSession(ctx, c)
	if stop != nil {
		err = fmt.Errorf("%w: %s", ErrSessionUnusable, stop.Reason)
	} else if err == nil && r.Config.Profiles[s.Profile] == nil {
		err = fmt.Errorf("%w: its profile %s is no longer configured", ErrSessionUnusable, s.Profile)
	}
	return s, err
}

// Put uploads a file to a session, once any running block has ended.
func (r *Runner) Put(ctx context.Context, session, name string, size int64, contents io.Reader) (signals.File, error) {
	if err := checkFileName(name); err != nil {
		return signals.File{}, err
	} else if strings.ContainsFunc(name, unicode.IsControl) {
		return signals.File{}, fmt.Errorf("%w: the name holds a control character: rename the file", backends.ErrRefused)
	}
	unlock, err := r.turn(ctx, sessionKey(session))
	if err != nil {
		return signals.File{}, err
	}
	defer unlock()
	defer r.Touch(session)
	s, err := r.usable(ctx, session)
	if err != nil {
		return signals.File{}, err
	}
	sandbox, err := r.sandboxForUpload(ctx, s, name, size)
	if err != nil {
		return signals.File{}, err
	}
	hash := sha256.New()
	if err := sandbox.Put(ctx, name, size, io.TeeReader(contents, hash)); err != nil {
		return signals.File{}, err
	}
	file := signals.File{Name: name, Size: size, SHA256: hex.EncodeToString(hash.Sum(nil))}
	err = r.updateSession(s, func(s *ledger.Session) {
		s.Uploads = append(slices.DeleteFunc(s.Uploads, func(f signals.File) bool { return f.Name == name }), file)
	})
	go r.Cluster.SessionChanged(r.life, session)
	return file, err
}

func (r *Runner) sandboxForUpload(ctx context.Context, s ledger.Session, name string, size int64) (backends.Sandbox, error) {
	p := r.Config.Profiles[s.Profile]
	made := p.Sandbox("")
	if s.Made != nil {
		made = *s.Made
	}
	count, names := 1, len(name)
	for _, f := range s.Uploads {
		if f.Name != name {
			count, names = count+1, names+len(f.Name)
		}
	}
	switch {
	case len(made.Egress) > 0 && !made.Unsandboxed && !p.UploadsWithEgress:
		return nil, fmt.Errorf("%w: code in profile %s can reach the network, and could send the file out: to accept that, set allow_uploads_with_egress = true in the profile", backends.ErrRefused, p.Name)
	case p.Workspace.Bytes > 0 && size > p.Workspace.Bytes:
		return nil, fmt.Errorf("%w: it is %s, and the profile's workspace_size is %s", backends.ErrNoSpace, display.Bytes(size), display.Bytes(p.Workspace.Bytes))
	case count > maxUploads || names > maxUploadNames:
		return nil, fmt.Errorf("%w: a session takes at most %d uploaded files, with %d KiB of names: upload an archive instead", backends.ErrRefused, maxUploads, maxUploadNames>>10)
	case s.Made == nil:
		image, err := r.Resolve(ctx, s.Profile)
		if err != nil {
			return nil, err
		}
		made = p.Sandbox(image.ID)
	}
	return r.sandboxOf(ctx, s, made)
}

// reading returns a session's sandbox, or nil if it has none yet.
func (r *Runner) reading(ctx context.Context, session string) (backends.Sandbox, error) {
	s, err := r.usable(ctx, session)
	if err != nil || s.Made == nil {
		return nil, err
	}
	return r.sandboxOf(ctx, s, *s.Made)
}

// Get opens a file in a session's workspace.
func (r *Runner) Get(ctx context.Context, session, name string) (io.ReadCloser, int64, error) {
	if err := checkFileName(name); err != nil {
		return nil, 0, err
	}
	sandbox, err := r.reading(ctx, session)
	if err != nil {
		return nil, 0, err
	} else if sandbox == nil {
		return nil, 0, backends.ErrNoFile
	}
	contents, size, err := sandbox.Get(ctx, name)
	if err != nil {
		return nil, 0, err
	}
	return download{contents, func() { r.Touch(session) }}, size, nil
}

// download keeps a session from going idle while it is read.
type download struct {
	io.ReadCloser
	touch func()
}

func (d download) Read(p []byte) (int, error) {
	d.touch()
	return d.ReadCloser.Read(p)
}

// Files lists a session's workspace.
func (r *Runner) Files(ctx context.Context, session string) ([]signals.File, error) {
	files := []signals.File{}
	sandbox, err := r.reading(ctx, session)
	if err != nil || sandbox == nil {
		return files, err
	}
	listed, err := sandbox.Files(ctx)
	for _, f := range listed {
		files = append(files, signals.File(f))
	}
	return files, err
}
