//go:build linux

package agent

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"strings"
	"syscall"

	"github.com/countersign/countersign/internal/guest/protocol"
	"github.com/countersign/countersign/internal/tree"
)

func (g *guest) setUp(s protocol.Setup) (any, error) {
	g.startMu.Lock()
	defer g.startMu.Unlock()
	workspace, err := os.OpenRoot(s.Workspace)
	if err != nil {
		return nil, fmt.Errorf("open the workspace: %v", err) //nolint:errorlint // wrapping would tell the worker that a file it asked for is missing
	}
	g.disk = newDisk(s.Limits)
	// Events show every change only in a folder that is the sandbox's own, and only if the watcher reports hard links.
	g.indexes = []*index{newIndex(workspace, tree.Workspace, s.Watch && !s.Shared)}
	if s.Home != "" {
		home, err := os.OpenRoot(s.Home)
		if err != nil {
			return nil, fmt.Errorf("open the home folder: %v", err) //nolint:errorlint // as above
		}
		g.indexes = append(g.indexes, newIndex(home, tree.Home, s.Watch))
	}
	if g.procs.inContainer {
		if err := cmp.Or(g.testKill(), g.listen(s)); err != nil {
			return nil, err
		}
	}
	// The container's seccomp profile allows some system calls only so that the watcher can refuse them. If the
	// watcher cannot start, nothing may run.
	if s.Watch {
		err := g.watch(s.Writable)
		if err == nil {
			err = g.testWatch()
		}
		if err != nil {
			return nil, explainWatchFailure(err)
		}
	} else if len(s.Limits) > 0 {
		// Where a runtime takes no filter, the limits are still polled.
		g.procs.onThread(func() { _, _ = installFilter(unwatchedFilter(), 0) })
	}
	env := environment(s.Env)
	g.mu.Lock()
	g.setup = &s
	g.env = env
	g.workspace = workspace
	g.mu.Unlock()

	var found []string
	for _, command := range s.Probe {
		if _, err := findCommand(command); err == nil {
			found = append(found, command)
		}
	}
	g.removeTemporaryScripts()
	go g.prestart()
	return found, nil
}

// environment returns the image's variables, overridden by the profile's. It also sets the guest's own PATH to the
// resulting PATH.
func environment(profile map[string]string) []string {
	merged := map[string]string{}
	for _, entry := range os.Environ() {
		name, value, _ := strings.Cut(entry, "=")
		merged[name] = value
	}
	imagePath := merged["PATH"]
	maps.Copy(merged, profile)
	merged["PATH"] = strings.ReplaceAll(merged["PATH"], "$PATH", imagePath)
	_ = os.Setenv("PATH", merged["PATH"])
	env := make([]string, 0, len(merged))
	for name, value := range merged {
		env = append(env, name+"="+value)
	}
	return env
}

// checkAccess returns the paths that a block could not use as it is meant to.
func checkAccess(paths []protocol.Access) (any, error) {
	const read, write = 4, 2
	var refused []protocol.Access
	for _, p := range paths {
		if syscall.Access(p.Path, read) != nil || p.Write && syscall.Access(p.Path, write) != nil {
			refused = append(refused, p)
		}
	}
	return refused, nil
}

// findCommand looks a command up, taking python3 where there is no python.
func findCommand(name string) (string, error) {
	path, err := exec.LookPath(name)
	if err != nil && name == "python" {
		return exec.LookPath("python3")
	}
	return path, err
}
