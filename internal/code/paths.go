package code

import (
	"regexp"
	"strings"
)

// InWorkspace cuts the path of a built-in backend's workspace off the start of a name, and reports whether it was there.
func InWorkspace(name string) (relative string, found bool) {
	for _, workspace := range []string{"/workspace/", "/mnt/data/"} {
		if relative, found = strings.CutPrefix(name, workspace); found {
			break
		}
	}
	return relative, found
}

var (
	customize = `(?:site|user)customize(?:\.pyc?|\.[\w.-]*so|/__init__\.pyc?)`
	// The workspace is on Python's path, and so is the user's site-packages.
	workspaceStartup = regexp.MustCompile(`^` + customize + `$`)
	homeStartup      = regexp.MustCompile(`^(?:\.local/lib/python[\d.]+t?/site-packages/(?:` + customize + `|[^/]*\.pth)|\.ipython/profile_default/(?:startup/.*\.i?py|\w+_config\.py))$`)
)

// RunsAtStartup reports whether Python runs a file by itself when it starts. The name is relative to the workspace, or to the home folder.
func RunsAtStartup(name string, inHome bool) bool {
	if inHome {
		return homeStartup.MatchString(name)
	}
	return workspaceStartup.MatchString(name)
}
