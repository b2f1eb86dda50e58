package config

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/countersign/countersign/backends"
	"github.com/countersign/countersign/internal/code"
	"github.com/countersign/countersign/internal/egress"
	"github.com/countersign/countersign/internal/sandbox"
	"github.com/countersign/countersign/signals"
)

// The backends.
const (
	BackendDocker = "docker"
	BackendAzure  = "azure"
	BackendLocal  = "local"
)

// Profile is a kind of sandbox. An "only" tag names the backends to which a key applies.
//
// A hash of the JSON form is part of each digest. A new field must therefore
// be omitted when unset, or an upgrade would end every pending block.
type Profile struct {
	Name        string `toml:"-" json:"-"`
	Description string `toml:"description" json:"-"`
	Backend     string `toml:"backend" json:"backend"`

	Timeout    Duration `toml:"timeout" json:"-"`
	MaxTimeout Duration `toml:"max_timeout" json:"max_timeout"`
	Notebook   bool     `toml:"notebook" json:"notebook,omitempty"`

	Env         map[string]string   `toml:"env" json:"env,omitempty"`
	Init        string              `toml:"init" json:"init,omitempty" only:"docker local"`
	HelpersFile string              `toml:"helpers" json:"-" only:"docker local"`
	Helpers     string              `toml:"-" json:"helpers,omitempty"`
	Languages   map[string][]string `toml:"languages" json:"languages,omitempty" only:"docker local"`
	WorkDir     string              `toml:"work_dir" json:"work_dir,omitempty" only:"docker local"`

	// OrchestratorDownloads lets an orchestrator download from its own sessions.
	OrchestratorDownloads bool `toml:"orchestrator_downloads" json:"-"`
	// Approvers may approve the profile's blocks, and Approvals of them must. With none listed, any overseer may.
	Approvers []string `toml:"approvers" json:"-"`
	Approvals *int     `toml:"approvals" json:"-"`
	// Submitters may use the profile. With none listed, any orchestrator may.
	Submitters []string `toml:"submitters" json:"-"`
	// Services are those that ServiceNames names.
	ServiceNames []string          `toml:"services" json:"-"`
	Services     []*egress.Service `toml:"-" json:"services,omitempty"`
	// Checkpoints, if it is set to false, keeps the profile's files off the host's disk.
	Checkpoints *bool `toml:"checkpoints" json:"-"`
	// KeepFiles is how long the files that a block makes outlive its session.
	KeepFiles Duration `toml:"keep_files" json:"-"`
	// MaxOutput is how much of each of a block's streams is kept.
	MaxOutput Size `toml:"max_output" json:"-"`
	// UploadsWithEgress allows uploads although the code could send them out.
	UploadsWithEgress bool `toml:"allow_uploads_with_egress" json:"uploads_with_egress,omitempty"`

	Image string `toml:"image" json:"image,omitempty" only:"docker"`
	// Packages are pip's requirements, which "countersign profiles build" adds to Image.
	Packages []string `toml:"packages" json:"packages,omitempty" only:"docker"`
	// Preload is left out of the hash, since it changes nothing that a block does.
	Preload    []string          `toml:"preload" json:"-" only:"docker"`
	Runtime    string            `toml:"runtime" json:"runtime,omitempty" only:"docker"`
	Unwatched  bool              `toml:"unwatched" json:"unwatched,omitempty" only:"docker"`
	Memory     Size              `toml:"memory" json:"memory,omitzero" only:"docker"`
	CPUs       float64           `toml:"cpus" json:"cpus,omitempty" only:"docker"`
	Processes  int64             `toml:"processes" json:"processes,omitempty" only:"docker"`
	Workspace  Size              `toml:"workspace_size" json:"workspace_size,omitzero" only:"docker local"`
	Tmp        Size              `toml:"tmp_size" json:"tmp_size,omitzero" only:"docker"`
	Home       Size              `toml:"home_size" json:"home_size,omitzero" only:"docker"`
	MaxFiles   int64             `toml:"max_files" json:"max_files,omitempty" only:"docker"`
	Mounts     []sandbox.Mount   `toml:"mounts" json:"mounts,omitempty" only:"docker"`
	ExtraHosts map[string]string `toml:"extra_hosts" json:"extra_hosts,omitempty" only:"docker"`
	GPUs       string            `toml:"gpus" json:"gpus,omitempty" only:"docker"`
	Egress     []string          `toml:"egress" json:"egress,omitempty" only:"docker"`

	Venv string `toml:"venv" json:"venv,omitempty" only:"local"`

	Azure sandbox.Pool `toml:"azure" json:"azure,omitzero" only:"azure"`

	Options map[string]string `toml:"options" json:"options,omitempty" only:"added"`
	// Guarantees and NewBackend are set only for a backend that the worker's program added.
	Guarantees backends.Guarantees                               `toml:"-" json:"guarantees,omitzero"`
	NewBackend func(backends.Settings) (backends.Backend, error) `toml:"-" json:"-"`
}

var (
	envName     = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)
	languageTag = regexp.MustCompile(`^[a-z][a-z0-9+#_-]{0,31}$`)
)

func (p *Profile) validate(check *checker, c *Config, added []backends.Definition) {
	p.Backend = strings.ToLower(cmp.Or(p.Backend, BackendDocker))
	kind := p.Backend
	if !slices.Contains([]string{BackendDocker, BackendAzure, BackendLocal}, p.Backend) {
		kind = "added"
		for _, definition := range added {
			if strings.EqualFold(definition.Name, p.Backend) {
				p.Guarantees = definition.Guarantees
				p.NewBackend = definition.New
			}
		}
		check.that(p.NewBackend != nil, "backend", `must be "docker", "azure" or "local", or a backend that your own worker program adds`)
		check.that(!p.Notebook, "notebook", "does not apply to an added backend")
	}
	for field, value := range reflect.ValueOf(*p).Fields() {
		only := field.Tag.Get("only")
		check.that(only == "" || value.IsZero() || strings.Contains(only, kind), field.Tag.Get("toml"), "does not apply to the %s backend", p.Backend)
	}

	if p.Unsandboxed() {
		check.that(c.AllowUnsandboxed, "backend", `is %q, which runs code on the host with no sandbox: that needs allow_unsandboxed = true at the top of the file`, p.Backend)
		check.that(p.Name != signals.DefaultProfile, "backend", `cannot be %q: code runs on the host only when a submission names such a profile`, p.Backend)
	}
	timeoutCeiling := 24 * time.Hour
	switch p.Backend {
	case BackendDocker:
		p.validateDocker(check)
	case BackendAzure:
		timeoutCeiling = AzureMaxTimeout
		validatePool(&p.Azure, check)
	case BackendLocal:
		check.that(!p.Notebook, "notebook", "does not apply to the local backend")
		check.size("workspace_size", &p.Workspace, 1<<30, 1<<20)
		p.Venv = check.path(p.Venv)
	}
	defaultTimeout := min(time.Minute, cmp.Or(p.MaxTimeout.Duration, time.Minute))
	check.duration("timeout", &p.Timeout, defaultTimeout, 100*time.Millisecond, timeoutCeiling)
	defaultMaxTimeout := min(max(p.Timeout.Duration, 10*time.Minute), timeoutCeiling)
	check.duration("max_timeout", &p.MaxTimeout, defaultMaxTimeout, p.Timeout.Duration, timeoutCeiling)

	check.size("max_output", &p.MaxOutput, 256<<20, 128<<10)
	check.duration("keep_files", &p.KeepFiles, 0, 0, 3650*24*time.Hour)
	check.that(p.KeepFiles.Duration == 0 || p.AllowsFilesOnDisk(), "keep_files", "needs the host's disk, which checkpoints = false rules out")
	p.validateApprovers(check)
	p.validateServices(check, c)
	p.WorkDir = check.path(p.WorkDir)
	p.Helpers = check.file("helpers", p.HelpersFile, signals.MaxCode)
	for name, value := range p.Env {
		check.that(envName.MatchString(name) && !strings.ContainsRune(value, 0), "env", "has %.60q, which is not a valid environment variable", name)
	}
	languages := map[string][]string{}
	for tag, command := range p.Languages {
		tag = code.Language(tag)
		check.that(languageTag.MatchString(tag) && tag != "markdown", "languages", "has %.60q, which cannot be a language tag", tag)
		check.that(len(command) > 0 && command[0] != "", "languages."+tag, `must be a command, such as ["node"]`)
		check.that(languages[tag] == nil, "languages", "gives %.60q twice, under two spellings", tag)
		languages[tag] = command
	}
	p.Languages = languages
}

const maxApprovers = 100

func (p *Profile) validateApprovers(check *checker) {
	check.that(p.Approvers == nil || len(p.Approvers) > 0, "approvers", "is empty, so nobody could approve: list tokens' names, or leave it out to allow any overseer")
	check.that(len(p.Approvers) <= maxApprovers, "approvers", "can list at most %d people", maxApprovers)
	seen := map[string]bool{}
	for _, name := range p.Approvers {
		isGroup := signals.IsGroup(name) && name != signals.GroupPrefix && len(name) <= 255
		check.that(isGroup || signals.CheckName("", name) == nil, "approvers", `has %.80q, which is neither a token's name nor "group:NAME"`, name)
		check.that(!seen[strings.ToLower(name)], "approvers", "lists %s twice", name)
		seen[strings.ToLower(name)] = true
	}
	if p.Approvals == nil {
		p.Approvals = new(1)
	}
	check.that(*p.Approvals >= 1 && *p.Approvals <= 10, "approvals", "must be from 1 to 10: every block needs a person")
	check.that(p.Approvers == nil || *p.Approvals <= len(p.Approvers) || slices.ContainsFunc(p.Approvers, signals.IsGroup), "approvals", "is more than the number of approvers")
}

// Unsandboxed reports whether the profile's code runs with the worker's own rights on its host.
func (p *Profile) Unsandboxed() bool {
	return p.Backend == BackendLocal || p.NewBackend != nil && !p.Guarantees.IsolatesHost
}

// AllowsFilesOnDisk reports whether the host may store copies of the profile's files.
func (p *Profile) AllowsFilesOnDisk() bool { return p.Checkpoints == nil || *p.Checkpoints }

// KeepsCheckpoints reports whether the files of the profile's sessions are saved after each block and upload.
func (p *Profile) KeepsCheckpoints() bool {
	return p.AllowsFilesOnDisk() && (p.Backend == BackendDocker || p.Backend == BackendAzure)
}

// Commands maps each language to the command that runs a file of it, if the sandbox has that command.
func (p *Profile) Commands() map[string][]string {
	commands := map[string][]string{"python": {"python"}}
	if p.Backend != BackendAzure {
		commands["sh"], commands["bash"] = []string{"sh"}, []string{"bash"}
		commands["javascript"], commands["js"] = []string{"node"}, []string{"node"}
		commands["pwsh"] = []string{"pwsh", "-NoProfile", "-NonInteractive", "-File"}
	}
	maps.Copy(commands, p.Languages)
	return commands
}

// Settings returns what every built-in backend needs of the profile.
func (p *Profile) Settings() sandbox.Settings {
	return sandbox.Settings{
		Profile: p.Name, Commands: p.Commands(), OwnLanguages: slices.Sorted(maps.Keys(p.Languages)), Env: p.Env, Init: p.Init, MaxTimeout: p.MaxTimeout.Duration,
		Helpers: p.Helpers, Notebook: p.Notebook, Preload: p.preloadModules(), Egress: p.egressPolicy(), Memory: p.Memory.Bytes,
	}
}

// Sandbox describes the profile's sandbox as an overseer sees it, with its image resolved to imageID.
func (p *Profile) Sandbox(imageID string) signals.Sandbox {
	// Validated values are all encodable.
	settings, _ := json.Marshal(p)
	sum := sha256.Sum256(settings)
	s := signals.Sandbox{
		Profile: p.Name, Backend: p.Backend, Image: p.SandboxImage(), ImageID: imageID, Runtime: p.Runtime,
		Unsandboxed: p.Unsandboxed(), Watched: p.Backend == BackendDocker && !p.Unwatched || p.Guarantees.DetectsEscapes, AddedBackend: p.NewBackend != nil,
		Egress: p.Egress, MemoryBytes: p.Memory.Bytes, CPUs: p.CPUs, Processes: p.Processes,
		WorkDir: p.WorkDir, GPUs: p.GPUs, Env: slices.Sorted(maps.Keys(p.Env)), Notebook: p.Notebook,
		Settings: hex.EncodeToString(sum[:]),
	}
	if p.Backend == BackendDocker && p.WorkDir == "" {
		s.WorkspaceBytes = p.Workspace.Bytes
	}
	if p.Backend == BackendLocal || p.Azure.Egress == sandbox.AzureEgressEnabled || s.AddedBackend && !p.Guarantees.BlocksNetwork {
		s.Egress = []string{"*"}
	}
	for _, service := range p.Services {
		s.Services = append(s.Services, service.Describe())
	}
	for _, m := range p.Mounts {
		s.Mounts = append(s.Mounts, m.String())
	}
	return s
}

// CanStartAhead reports whether a sandbox may be created before a block is approved. That is so if creating it runs no
// init script, reserves no GPU, leaves no folder on the host and costs no money.
func (p *Profile) CanStartAhead() bool {
	return p.Backend == BackendDocker && p.Init == "" && p.GPUs == "" && p.WorkDir == ""
}
