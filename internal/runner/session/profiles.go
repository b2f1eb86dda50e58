package session

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/countersign/countersign/backends"
	"github.com/countersign/countersign/internal/config"
	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/internal/runner/ledger"
	"github.com/countersign/countersign/internal/tree"
	"github.com/countersign/countersign/internal/workspace"
	"github.com/countersign/countersign/signals"
)

// A session outlives its settings: when its profile changes, or it is given another, its next sandbox is made the new way.

// Obstacle says why a session's files cannot go into a sandbox of a profile, or returns "".
func Obstacle(s ledger.Session, p *config.Profile, store *workspace.Store) string {
	now := p.Sandbox("")
	if s.Made == nil || s.Made.Settings == now.Settings && s.Profile == p.Name {
		return ""
	}
	var size, count int64
	if c, err := store.Load(storeKey(s)); s.Checkpointed && err == nil {
		size, count = sandboxRoom(c, p)
	}
	added := slices.DeleteFunc(now.Destinations(), func(rule string) bool { return slices.Contains(s.Made.Destinations(), rule) })
	switch {
	case s.Made.WorkDir != now.WorkDir:
		return "its workspace is not in the work_dir that the profile has"
	case isLocal(s) != (p.Backend == config.BackendLocal) || p.NewBackend != nil:
		return "its files cannot be carried to the backend " + p.Backend
	case !s.Checkpointed && !isLocal(s):
		return "its files are only in its sandbox"
	// Files that were over the old limit too are no worse off.
	case now.WorkspaceBytes > 0 && size > now.WorkspaceBytes && now.WorkspaceBytes < cmp.Or(s.Made.WorkspaceBytes, math.MaxInt64):
		return fmt.Sprintf("its files take %s, and the profile's workspace_size is %s", display.Bytes(size), display.Bytes(now.WorkspaceBytes))
	case p.MaxFiles > 0 && count > p.MaxFiles && s.Profile != p.Name:
		return fmt.Sprintf("it has %d files and folders, and the profile's max_files is %d", count, p.MaxFiles)
	case len(s.Uploads) > 0 && len(added) > 0 && checkTakesUploads(p) != nil:
		return fmt.Sprintf("it has uploads, which code could send to %.300s, and the profile does not set allow_uploads_with_egress", strings.Join(added, ", "))
	}
	return ""
}

// sandboxRoom returns how much of a checkpoint counts towards a profile's workspace_size and max_files.
func sandboxRoom(c *workspace.Checkpoint, p *config.Profile) (size, count int64) {
	if p.Home.Bytes > 0 { // the home folder has a limit of its own
		c = &workspace.Checkpoint{Entries: c.Under(tree.Workspace)}
	}
	return c.SandboxRoom()
}

func checkTakesUploads(p *config.Profile) error {
	if made := p.Sandbox(""); len(made.Destinations()) > 0 && !made.Unsandboxed && !p.UploadsWithEgress {
		return fmt.Errorf("%w: code in profile %s can reach the network, and could send the file out: to accept that, set allow_uploads_with_egress = true in the profile", backends.ErrRefused, p.Name)
	}
	return nil
}

// checkProfile returns the result of a block whose session cannot go on in its profile as that is now, or nil.
func (op Op) checkProfile(s ledger.Session) *payload.Result {
	p := op.Config.Profiles[s.Profile]
	if p == nil {
		return nil
	} else if why := Obstacle(s, p, op.Store); why != "" {
		return payload.Unrun(signals.Skipped, signals.CauseProfileChanged, "the profile %s has changed, and the session %s cannot go on in it, because %s. "+
			"Its files are kept: an operator can change the profile back, or give it another with `countersign session move`", s.Profile, s.Name, why)
	}
	return nil
}

// Move gives a session another profile, once any running block has ended. Blocks that wait in it need new approvals.
func (op Op) Move(ctx context.Context, name, profile string) error {
	p := op.Config.Profiles[profile]
	if p == nil {
		return fmt.Errorf("%w: its host has no profile called %.80q: use %s", backends.ErrRefused, profile, strings.Join(op.Config.ProfileNames(), ", "))
	}
	return op.do(ctx, sessionKey(name), func(t Turn) error {
		s, err := t.Ledger.Session(name)
		if err != nil || s.Profile == profile {
			return err
		}
		why := Obstacle(s, p, t.Store)
		if s.Status != signals.SessionOpen {
			why = "it is " + string(s.Status)
		} else if !p.Admits(s.Owner) {
			why = "its owner, " + s.Owner + ", is not one of that profile's submitters"
		} else if s.Checkpointed && !p.KeepsCheckpoints() {
			why = cmp.Or(why, "that profile keeps no checkpoints")
		}
		if why != "" {
			return fmt.Errorf("%w in the profile %s, because %s: nothing was changed", ErrSessionUnusable, profile, why)
		}
		if entry, missing := t.Ledger.Sandbox(sessionSandbox(s).ID); isAwake(s) {
			err = t.sleep(ctx, s)
		} else if missing == nil && !isLocal(s) { // it was made ahead
			err = t.remove(ctx, entry)
		}
		if err != nil {
			return err
		}
		defer t.tellChanged(name)
		return t.updateSession(s, func(now *ledger.Session) {
			addNotice(now, fmt.Sprintf("the session was moved from the profile %s to %s, with its files", s.Profile, profile))
			now.Profile = profile
		})
	})
}
