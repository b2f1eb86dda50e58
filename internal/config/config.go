// Package config reads countersign.toml. docs/configuration.md describes each key.
package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/pelletier/go-toml/v2"

	"github.com/countersign/countersign/backends"
	"github.com/countersign/countersign/internal/code"
	"github.com/countersign/countersign/internal/egress"
	"github.com/countersign/countersign/signals"
)

const maxFile = 1 << 20

// Config is the operator's settings. After [Load], every default is filled in.
type Config struct {
	ApprovalTimeout Duration `toml:"approval_timeout"`
	SessionIdle     Duration `toml:"session_idle"`
	SandboxIdle     Duration `toml:"sandbox_idle"`
	CheckpointQuota Size     `toml:"checkpoint_quota"`
	KeepClosed      Duration `toml:"keep_closed"`
	Lease           Duration `toml:"lease"`
	Retention       Duration `toml:"retention"`
	HostTimeout     Duration `toml:"host_timeout"`
	MaxPending      int      `toml:"max_pending"`
	MaxSandboxes    int      `toml:"max_sandboxes"`
	WarmSandboxes   int      `toml:"warm_sandboxes"`
	// AllowUnsandboxed allows the local backend. The --allow-unsandboxed flag is also required.
	AllowUnsandboxed bool      `toml:"allow_unsandboxed"`
	Docker           Docker    `toml:"docker"`
	Webhook          Webhook   `toml:"webhook"`
	Notify           []*Notify `toml:"notify"`
	OIDC             *OIDC     `toml:"oidc"`
	// PublicURL is the server's address in links for people. Empty means the one that it listens on.
	PublicURL string                     `toml:"public_url"`
	Profiles  map[string]*Profile        `toml:"profiles"`
	Services  map[string]*egress.Service `toml:"services"`
}

// Docker says which engine to use.
type Docker struct {
	// Host is the engine's address. Empty means the one that the docker command would use.
	Host string `toml:"host"`
}

// Load reads the file at path, or gives the defaults if path is empty.
// A non-empty image replaces the default profile's image. Profiles may name the added backends as well as the built-in
// ones.
func Load(path, image string, added ...backends.Definition) (*Config, error) {
	text := ""
	if path != "" {
		var err error
		text, err = code.ReadFile(path, maxFile)
		if err != nil {
			return nil, fmt.Errorf("load the configuration: %w", err)
		}
	}
	dir, err := filepath.Abs(filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	c, err := Parse(text, dir, image, added...)
	if err != nil {
		return nil, fmt.Errorf("%s: %w (see docs/configuration.md)", cmp.Or(path, "configuration"), err)
	}
	return c, nil
}

// Parse reads a configuration whose relative paths start at dir.
func Parse(text, dir, image string, added ...backends.Definition) (*Config, error) {
	c := &Config{MaxPending: 1000, MaxSandboxes: 100, WarmSandboxes: 2}
	if err := decode(text, c); err != nil {
		if at := strings.IndexAny(text, "\u00a0\u200b“”"); at >= 0 {
			r, _ := utf8.DecodeRuneInString(text[at:])
			return nil, fmt.Errorf("%w; line %d has %U, which a word processor puts where TOML needs a plain space or quote", describeDecodeError(err, text), 1+strings.Count(text[:at], "\n"), r)
		}
		return nil, describeDecodeError(err, text)
	}
	if c.Profiles == nil {
		c.Profiles = map[string]*Profile{}
	}
	if c.Profiles[signals.DefaultProfile] == nil {
		c.Profiles[signals.DefaultProfile] = &Profile{}
	}
	names := []string{BackendDocker, BackendAzure, BackendLocal}
	for _, definition := range added {
		if name := strings.ToLower(definition.Name); definition.New == nil || name == "" || slices.Contains(names, name) {
			return nil, fmt.Errorf("the added backend %q needs a New function, and a name that no other backend has", definition.Name)
		}
		names = append(names, strings.ToLower(definition.Name))
	}
	check := &checker{dir: dir}
	const day = 24 * time.Hour
	check.duration("approval_timeout", &c.ApprovalTimeout, 7*day, time.Second, 365*day)
	if c.SessionIdle.Duration != 0 { // it has no default
		check.duration("session_idle", &c.SessionIdle, 0, time.Second, 365*day)
	}
	check.duration("sandbox_idle", &c.SandboxIdle, 30*time.Minute, time.Second, 365*day)
	check.size("checkpoint_quota", &c.CheckpointQuota, 20<<30, 1<<20)
	check.duration("keep_closed", &c.KeepClosed, 7*day, time.Second, 3650*day)
	check.duration("lease", &c.Lease, 10*time.Minute, 3*time.Second, day)
	check.duration("retention", &c.Retention, 365*day, day, 3650*day)
	check.duration("host_timeout", &c.HostTimeout, 2*time.Minute, 3*time.Second, day)
	check.that(c.MaxSandboxes > 0, "max_sandboxes", "must be at least 1")
	check.that(c.WarmSandboxes >= 0 && c.WarmSandboxes <= 100, "warm_sandboxes", "must be from 0 to 100")
	check.that(c.MaxPending > 0, "max_pending", "must be at least 1")
	if c.Webhook.validate(check); c.OIDC != nil {
		c.OIDC.validate(check)
	}
	c.validateNotify(check)
	c.validateServices(check)
	for _, name := range c.ProfileNames() {
		check.prefix = "profiles." + name + "."
		if err := signals.CheckName("profile name", name); err != nil {
			return nil, err
		}
		p := c.Profiles[name]
		p.Name = name
		if name == signals.DefaultProfile && image != "" && strings.EqualFold(cmp.Or(p.Backend, BackendDocker), BackendDocker) {
			p.Image = image
		}
		p.validate(check, c, added)
	}
	return c, check.err
}

// ProfileNames lists the profiles in order.
func (c *Config) ProfileNames() []string { return slices.Sorted(maps.Keys(c.Profiles)) }

// Sandboxes describes each profile's sandbox as an overseer sees it, without the image ID.
func (c *Config) Sandboxes() (all []signals.Sandbox) {
	for _, name := range c.ProfileNames() {
		all = append(all, c.Profiles[name].Sandbox(""))
	}
	return all
}

func decode(text string, c *Config) error {
	return toml.NewDecoder(strings.NewReader(text)).DisallowUnknownFields().Decode(c)
}

var leadingKey = regexp.MustCompile(`^[\w.-]+`)

// SecretFiles lists the files that hold credentials.
func (c *Config) SecretFiles() []string {
	files := []string{c.Webhook.SecretFile}
	if c.OIDC != nil {
		files = append(files, c.OIDC.ClientSecretFile)
	}
	for _, n := range c.Notify {
		files = append(files, n.URLFile, n.SecretFile)
	}
	for _, s := range c.Services {
		files = append(files, s.SecretFile)
	}
	for _, p := range c.Profiles {
		files = append(files, p.Azure.SecretFile, p.Azure.CertificateFile)
	}
	return slices.DeleteFunc(files, func(file string) bool { return file == "" })
}

// describeDecodeError makes a decoding error name its line and key.
func describeDecodeError(err error, text string) error {
	if strict, ok := errors.AsType[*toml.StrictMissingError](err); ok {
		line, _ := strict.Errors[0].Position()
		return fmt.Errorf("line %d: the key %q is unknown", line, strings.Join(strict.Errors[0].Key(), "."))
	}
	lines := strings.Split(text, "\n")
	line, key := 1, ""
	if located, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, _ = located.Position()
		key = strings.Join(located.Key(), ".")
	} else {
		// An invalid unquoted value, as in "timeout = 60", is reported with no position. To find its line, decode
		// longer and longer prefixes of the file until one fails with the same error.
		for ; line < len(lines); line++ {
			again := decode(strings.Join(lines[:line], "\n"), &Config{})
			if again != nil && again.Error() == err.Error() {
				break
			}
		}
	}
	// The value is left out of the message, since it may be a secret.
	if key == "" && line >= 1 && line <= len(lines) {
		key = leadingKey.FindString(strings.TrimSpace(lines[line-1]))
	}
	problem := strings.TrimPrefix(err.Error(), "toml: ")
	if before, _, found := strings.Cut(problem, " into "); found && strings.HasPrefix(problem, "cannot decode TOML ") {
		problem = "it cannot be a TOML " + strings.TrimPrefix(before, "cannot decode TOML ")
	}
	if key == "" {
		return fmt.Errorf("line %d: %s", line, problem)
	}
	return fmt.Errorf("line %d: %.60q: %s", line, key, problem)
}

// IsLoopback reports whether host names only this machine.
func IsLoopback(host string) bool {
	return strings.EqualFold(host, "localhost") || net.ParseIP(host).IsLoopback()
}

// CheckConsent refuses profiles that run code on the host, unless the operator gave the flag that allows them.
func (c *Config) CheckConsent(allowUnsandboxed bool) error {
	for _, name := range c.ProfileNames() {
		if c.Profiles[name].Unsandboxed() && !allowUnsandboxed {
			return fmt.Errorf("the profile %s runs code on this host, with no sandbox: allow that with --allow-unsandboxed, or remove the profile", name)
		}
	}
	return nil
}

// FileName is the name of the configuration file in a data directory.
const FileName = "countersign.toml"
