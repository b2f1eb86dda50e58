package auth

import (
	"google.golang.org/grpc/codes"

	"github.com/countersign/countersign/internal/apierror"
	"github.com/countersign/countersign/signals"
)

// Need refuses a caller with none of the roles, and says what it would take.
func Need(caller Caller, action string, roles ...Role) error {
	if caller.Has(roles...) {
		return nil
	}
	return apierror.New(codes.PermissionDenied, "the token of %s (%s) may not %s: that needs the role %s",
		caller.Name, JoinRoles(caller.Roles, ", "), action, JoinRoles(roles, " or "))
}

// MayUpload refuses all but operators, and an uploader whose name owns the session.
func MayUpload(caller Caller, s signals.Session) error {
	if caller.Has(Uploader) && caller.Name == s.Owner {
		return nil
	}
	return Need(caller, "upload, unless it owns the session and has the role uploader", Operator)
}

// MayDownload refuses all but those who may upload and, where it or its profile allows that, a session's owner.
func MayDownload(caller Caller, s signals.Session, ownersMay bool) error {
	if caller.Name == s.Owner && (caller.Has(Uploader) || (ownersMay || s.AllowDownloads) && caller.Has(Orchestrator)) {
		return nil
	}
	return Need(caller, "download, unless it owns the session and has the role uploader, or the profile sets orchestrator_downloads", Operator)
}
