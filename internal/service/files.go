package service

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"

	"google.golang.org/grpc/codes"

	"github.com/countersign/countersign/internal/apierror"
	"github.com/countersign/countersign/internal/audit"
	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/internal/runner/link"
	"github.com/countersign/countersign/internal/runner/session"
	"github.com/countersign/countersign/internal/tree"
	"github.com/countersign/countersign/signals"
)

// Download is contents on their way to a caller, who must close them. They have the tree.Attributes of their file.
type Download struct {
	Contents io.ReadCloser
	// Size is negative if it is not known.
	Size int64
}

// openSession returns a session and its host, if the caller may see it and it has not closed.
func (s *Service) openSession(ctx context.Context, name string) (signals.Session, link.Host, error) {
	found, err := s.Session(ctx, name)
	if err != nil {
		return found, nil, err
	} else if found.Status == signals.SessionClosed {
		return found, nil, apierror.Conflict("the session %s is closed (%s), and %s: open it again", found.Name, found.Reason, payload.FilesAfterClose(found.Reason))
	}
	host, err := s.fleet.Host(found.Host)
	return found, host, err
}

// readable returns the session that a selection is from, and its host. Only an operator reads what is kept from before a
// restart or a close, and that is all that a closed session has.
func (s *Service) readable(ctx context.Context, from *session.Selection) (signals.Session, link.Host, error) {
	found, host, err := s.openSession(ctx, from.Session)
	if found.Status == signals.SessionClosed && payload.ClosedOnPurpose(found.Reason) && callerOf(ctx).Has(auth.Operator) {
		from.Kept = true
		host, err = s.fleet.Host(found.Host)
	} else if err == nil && from.Kept {
		err = need(ctx, "read the files from before a restart or a close", auth.Operator)
	}
	return found, host, err
}

// Files lists a session's files, with those of their hashes that its host knows.
func (s *Service) Files(ctx context.Context, from session.Selection) ([]signals.File, error) {
	_, host, err := s.readable(ctx, &from)
	if err != nil {
		return nil, err
	}
	return host.Files(ctx, from)
}

// Upload puts a file in a session or, if the upload is a folder's, the contents of a tar archive. It returns the files.
func (s *Service) Upload(ctx context.Context, u session.Upload, contents io.Reader) ([]signals.File, error) {
	caller := callerOf(ctx)
	if err := auth.Need(caller, "upload", auth.Operator, auth.Uploader); err != nil {
		return nil, err
	}
	found, host, err := s.openSession(ctx, u.Session)
	if err := cmp.Or(err, auth.MayUpload(caller, found)); err != nil {
		return nil, err
	}
	u.By = caller.Name
	var files []signals.File
	err = s.recordAct(ctx, "upload", audit.Event{Kind: kindOf(u.IsFolder) + "_uploaded", Session: u.Session, Name: u.Name}, func() (_ string, err error) {
		files, err = host.Put(ctx, u, contents)
		size := int64(0)
		for _, f := range files {
			size += f.Size
		}
		return fmt.Sprint(size, " bytes"), err
	})
	return files, err
}

func kindOf(isFolder bool) string {
	if isFolder {
		return "folder"
	}
	return "file"
}

// MayDownload says why the caller may not have the files of a session, or of a block with that owner, profile and host.
func (s *Service) MayDownload(ctx context.Context, owner signals.Session) error {
	return auth.MayDownload(callerOf(ctx), owner, s.fleet.Offer(owner.Host, owner.Profile).OrchestratorDownloads)
}

// SessionFile opens a file of a session, a folder as a tar archive, or a patch.
func (s *Service) SessionFile(ctx context.Context, from session.Selection) (Download, error) {
	found, _, err := s.readable(ctx, &from)
	if err := cmp.Or(err, s.MayDownload(ctx, found)); err != nil {
		return Download{}, err
	}
	return s.download(ctx, found.Host, from)
}

func (s *Service) download(ctx context.Context, hostID string, from session.Selection) (Download, error) {
	host, err := s.fleet.Host(hostID)
	if err != nil {
		return Download{}, err
	}
	contents, size, err := host.Get(ctx, from)
	kind := kindOf(from.IsFolder)
	if err != nil {
		return Download{}, err
	} else if from.IsDiff {
		kind = "diff"
	}
	return s.recordDownload(ctx, Download{contents, size}, audit.Event{Kind: kind + "_downloaded", Session: from.Session, Block: from.Block, Name: cmp.Or(from.Name, from.SHA256)}, from)
}

// MayReview says why the caller may not read the code that a block would run, or what it changed. Besides those who may
// download, any overseer may who could approve a block of that submitter in its profile.
func (s *Service) MayReview(ctx context.Context, b signals.Block) error {
	caller, approvers := callerOf(ctx), s.fleet.Offer(b.Host, b.Profile).Approvers
	if caller.Has(auth.Overseer) && payload.MayApprove(&signals.Approvers{Allowed: approvers}, b.SubmittedBy, caller.Name, caller.Groups...) == nil {
		return nil
	} else if s.MayDownload(ctx, signals.Session{Owner: b.SubmittedBy, Profile: b.Profile, Host: b.Host}) == nil {
		return nil
	} else if found, err := s.Session(ctx, b.Session); err == nil && found.AllowDownloads && s.MayDownload(ctx, found) == nil {
		return nil
	}
	return apierror.New(codes.PermissionDenied, "%s may not read files' contents: that is for operators, the approvers of the profile %s, and a session's owner "+
		"if it has the role uploader or the profile sets orchestrator_downloads", caller.Name, b.Profile)
}

// UsedFile opens a file that a waiting block would run. With earlier, it is as it was uploaded, or else as it was before the
// block that last wrote it.
func (s *Service) UsedFile(ctx context.Context, b signals.Block, name string, earlier bool) (Download, error) {
	at := slices.IndexFunc(b.Uses, func(u signals.Use) bool { return u.Name == name && u.Why != signals.UseOverwritten && u.SHA256 != "" })
	if err := s.MayReview(ctx, b); err != nil {
		return Download{}, err
	} else if b.Status.Finished() {
		return Download{}, apierror.Conflict("the block %s has finished: see `countersign diff %[1]s`", b.ID)
	} else if at < 0 {
		return Download{}, apierror.NotFound("the block %s is not known to run a file called %.300q: see `countersign show %[1]s`", b.ID, name)
	}
	use := b.Uses[at]
	from := session.Selection{Session: b.Session, SHA256: use.SHA256}
	if earlier && use.Uploaded != "" {
		from.SHA256 = use.Uploaded
	} else if earlier && use.WrittenBy.Block != "" {
		from = session.Selection{Session: b.Session, Name: name, Block: use.WrittenBy.Block, Before: true}
	}
	return s.download(ctx, b.Host, from)
}

// BlockDiff opens a unified diff of what a block changed in its session.
func (s *Service) BlockDiff(ctx context.Context, b signals.Block) (Download, error) {
	name, err := SessionOf(b)
	if err := cmp.Or(err, s.MayReview(ctx, b)); err != nil {
		return Download{}, err
	}
	from := session.Selection{Session: name, Name: ".", IsDiff: true, Block: b.ID}
	found, _, err := s.readable(ctx, &from)
	if err != nil {
		return Download{}, err
	}
	return s.download(ctx, found.Host, from)
}

// kept opens what a block's host keeps for it under a hash.
func (s *Service) kept(ctx context.Context, b signals.Block, hash string) (Download, error) {
	host, err := s.fleet.Host(b.Host)
	if err != nil {
		return Download{}, err
	}
	contents, size, err := host.Output(ctx, b.ID, hash)
	return Download{contents, size}, err
}

// BlockFile opens a file as a block made it, under the rules for its submitter's sessions.
func (s *Service) BlockFile(ctx context.Context, b signals.Block, name string) (Download, error) {
	if err := s.MayDownload(ctx, signals.Session{Owner: b.SubmittedBy, Profile: b.Profile, Host: b.Host}); err != nil {
		return Download{}, err
	}
	at := slices.IndexFunc(b.Files, func(f signals.File) bool { return f.Name == name })
	if at < 0 {
		return Download{}, apierror.NotFound("the block %s lists no file %.300q: see `countersign files ls %[1]s`", b.ID, name)
	}
	d, err := s.kept(ctx, b, b.Files[at].SHA256)
	if apierror.IsNotFound(err) && signals.IsNamedSession(b.Session, b.ID) {
		return d, apierror.NotFound("%.300q is not kept for the block %s: get it from its session, with `countersign files get %s`", name, b.ID, b.Session)
	} else if apierror.IsNotFound(err) {
		return d, apierror.NotFound("%.300q is not kept for the block %s: files are kept for 24 hours after a block with no session, or for the profile's keep_files, and only if the host's store had room", name, b.ID)
	} else if err != nil {
		return d, err
	}
	attributes := tree.Attributes{Executable: b.Files[at].Executable}
	if modified := b.Files[at].Modified; !modified.IsZero() {
		attributes.Modified = modified.UnixNano()
	}
	return s.recordDownload(ctx, Download{attributes.Attach(d.Contents), d.Size}, audit.Event{Kind: "file_downloaded", Block: b.ID, Name: name}, nil)
}

// Display opens a figure that a block showed. Whoever may read the block may have it.
func (s *Service) Display(ctx context.Context, b signals.Block, name string) (Download, error) {
	at := slices.IndexFunc(b.Displays, func(d signals.File) bool { return d.Name == name })
	if at < 0 {
		return Download{}, apierror.NotFound("the block %s showed no figure called %.100q", b.ID, name)
	}
	d, err := s.kept(ctx, b, b.Displays[at].SHA256)
	if apierror.IsNotFound(err) {
		err = apierror.NotFound("%s is no longer kept: figures are kept for 7 days, or for the profile's keep_files, and only if the host's store had room", name)
	}
	return d, err
}
