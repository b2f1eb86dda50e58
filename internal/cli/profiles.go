package cli

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/countersign/countersign/backends/docker"
	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/client"
	"github.com/countersign/countersign/internal/code"
	"github.com/countersign/countersign/internal/config"
	"github.com/countersign/countersign/internal/display"
)

func (a *app) profilesCommand() *cobra.Command {
	cmd := command("profiles", "Describe each profile: its languages, packages, limits and network", 0, 0, a.as(auth.Operator, func(ctx context.Context, c *client.Client, _ []string) error {
		profiles, err := c.Profiles(ctx)
		if err != nil {
			return err
		}
		if a.json {
			return printRows(a, profiles, "", "", nil)
		}
		var texts []string
		for _, p := range profiles {
			texts = append(texts, display.Profile(p))
		}
		_, err = os.Stdout.WriteString(display.Text(strings.Join(texts, "\n")))
		return err
	}))
	cmd.AddCommand(command("build [PROFILE...]", "Build the images of the profiles that list packages, from this machine's package index", 0, 100, a.buildProfiles))
	return cmd
}

func (a *app) buildProfiles(ctx context.Context, names []string) error {
	c, err := a.loadConfig()
	if err != nil {
		return err
	}
	for _, name := range names {
		if p := c.Profiles[name]; p == nil {
			return fmt.Errorf("there is no profile called %.80q: use %s", name, strings.Join(c.ProfileNames(), ", "))
		} else if len(p.Packages) == 0 {
			return fmt.Errorf(`the profile %s has nothing to build: give it a line such as packages = ["pandas"]`, name)
		}
	}
	if len(names) == 0 {
		names = slices.DeleteFunc(c.ProfileNames(), func(name string) bool { return len(c.Profiles[name].Packages) == 0 })
	}
	if len(names) == 0 {
		return fmt.Errorf(`no profile has anything to build: give one a line such as packages = ["pandas"], in %s`, cmp.Or(a.configPath(), a.dir.Path(config.FileName)))
	}
	index, err := findPackageIndex()
	if err != nil {
		return err
	}
	engine := a.backendOptions(c).Engine()
	for _, name := range names {
		p := c.Profiles[name]
		note("Building the profile %s: %s, with %s.", name, p.Image, strings.Join(p.Container().Requirements, ", "))
		progress, finish := lineNotes()
		err := engine.Build(ctx, p.Container(), index, progress)
		if finish(); err != nil {
			return fmt.Errorf("build the profile %s: %w", name, err)
		}
		if err := a.print(map[string]string{"profile": name, "image": p.SandboxImage()}, "Built %s for the profile %s.", p.SandboxImage(), name); err != nil {
			return err
		}
	}
	note("If the configuration has changed, run `countersign reload`.")
	return nil
}

// lineNotes returns a writer that passes each line on as a note. finish waits for the last.
func lineNotes() (w io.Writer, finish func()) {
	r, pipe := io.Pipe()
	done := make(chan struct{})
	go func() {
		defer close(done)
		for lines := bufio.NewScanner(r); lines.Scan(); {
			note("  %s", lines.Text())
		}
		_, _ = io.Copy(io.Discard, r) // after a line that was too long
	}()
	return pipe, func() { pipe.Close(); <-done }
}

// indexVariables tell pip where packages come from. The proxy's may also be in lower case.
var indexVariables = []string{
	"PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "PIP_NO_INDEX", "PIP_TRUSTED_HOST", "PIP_PROXY", "PIP_TIMEOUT", "PIP_DEFAULT_TIMEOUT", "PIP_RETRIES",
	"HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY",
}

// findLinks matches that setting of a pip.conf, whose value may go on in indented lines.
var findLinks = regexp.MustCompile(`(?m)^find[-_]links\s*[=:](.*(?:\n[ \t]+.*)*)`)

// addFolder notes a place for packages if it is a folder of this machine, and returns it as the build is to name it.
func addFolder(index *docker.PackageIndex, link string) string {
	folder, _ := filepath.Abs(strings.TrimPrefix(link, "file://")) // failing that, it is no folder
	if info, err := os.Stat(folder); err != nil || !info.IsDir() {
		return link
	} else if !slices.Contains(index.Folders, folder) {
		index.Folders = append(index.Folders, folder)
	}
	return folder
}

// findPackageIndex reads the settings that pip would use on this machine.
func findPackageIndex() (index docker.PackageIndex, err error) {
	for _, setting := range os.Environ() {
		if name, _, _ := strings.Cut(setting, "="); slices.Contains(indexVariables, strings.ToUpper(name)) {
			index.Env = append(index.Env, setting)
		}
	}
	home, _ := os.UserHomeDir() // without one, only the other places are tried
	settings, _ := os.UserConfigDir()
	for _, path := range []string{
		os.Getenv("PIP_CONFIG_FILE"), filepath.Join(settings, "pip", "pip.conf"), filepath.Join(home, ".config", "pip", "pip.conf"), filepath.Join(home, ".pip", "pip.conf"), "/etc/pip.conf",
	} {
		if data, err := os.ReadFile(path); err == nil {
			if index.Config, err = code.Decode(data); err != nil {
				return index, fmt.Errorf("read %s: %w", path, err)
			}
			note("Using pip's settings in %s.", path)
			break
		}
	}
	links := strings.Fields(os.Getenv("PIP_FIND_LINKS"))
	for i, link := range links {
		links[i] = addFolder(&index, link)
	}
	if len(links) > 0 {
		index.Env = append(index.Env, "PIP_FIND_LINKS="+strings.Join(links, " "))
	} else if setting := findLinks.FindStringSubmatch(index.Config); setting != nil {
		for link := range strings.FieldsSeq(setting[1]) {
			addFolder(&index, link)
		}
	}
	if path := cmp.Or(os.Getenv("PIP_CERT"), os.Getenv("REQUESTS_CA_BUNDLE"), os.Getenv("SSL_CERT_FILE")); path != "" {
		data, err := os.ReadFile(path)
		if index.Certificates = string(data); err != nil {
			return index, fmt.Errorf("read the certificates for pip: %w", err)
		}
	}
	return index, nil
}
