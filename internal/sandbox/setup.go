package sandbox

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/countersign/countersign/internal/guest/protocol"
	"github.com/countersign/countersign/internal/sandbox/support"
)

// SetUp completes setup from the profile, readies a new guest with it, and
// returns the languages that can run. The caller gives the folders and its own variables.
func (s *Sandbox) SetUp(ctx context.Context, setup protocol.Setup) (languages []string, err error) {
	p := s.settings
	setup.Env = support.Environment(setup.Workspace, setup.Scripts, setup.Env, p.Env)
	setup.Support, setup.Helpers, setup.Notebook = support.Files(), p.Helpers, p.Notebook

	commands := p.Commands
	for _, command := range commands {
		setup.Probe = append(setup.Probe, command[0])
	}
	if !p.Notebook {
		setup.Ahead = commands["python"]
	}
	var found []string
	if err := s.ask(ctx, protocol.OpSetup, setup, nil, &found); err != nil {
		return nil, err
	}
	for _, language := range slices.Sorted(maps.Keys(commands)) {
		// The operator's own languages may be installed by the init command.
		if slices.Contains(found, commands[language][0]) || slices.Contains(p.OwnLanguages, language) {
			languages = append(languages, language)
		}
	}
	return languages, nil
}

// Init runs the profile's init command, if it has one.
func (s *Sandbox) Init(ctx context.Context) error {
	if s.settings.Init == "" {
		return nil
	}
	if _, err := s.runOwn(ctx, "init.sh", []string{"sh", "-e"}, s.settings.Init); err != nil {
		return fmt.Errorf("run the profile's init command: %w", err)
	}
	return nil
}

// RunPython runs a script of Countersign's own, and returns its stdout.
func (s *Sandbox) RunPython(ctx context.Context, name, source string) (string, error) {
	return s.runOwn(ctx, name, s.settings.Commands["python"], source)
}

// ListPackages is Python that prints the installed packages.
const ListPackages = `import importlib.metadata as m
print(*sorted({f"{d.metadata['Name']}=={d.version}" for d in m.distributions()}, key=str.lower))`

// Packages lists the sandbox's Python packages.
func (s *Sandbox) Packages(ctx context.Context) ([]string, error) {
	stdout, err := s.RunPython(ctx, "packages.py", ListPackages)
	if err != nil {
		return nil, fmt.Errorf("list the Python packages: %w", err)
	}
	return strings.Fields(stdout), nil
}

// Refused returns those of the paths that a block could not use as it is meant to.
func (s *Sandbox) Refused(ctx context.Context, paths []protocol.Access) (refused []protocol.Access, err error) {
	err = s.ask(ctx, protocol.OpAccess, paths, nil, &refused)
	return refused, err
}
