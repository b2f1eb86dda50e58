package signals

// Sandbox is a profile resolved for one block: what the overseer is shown and
// the digest covers. A zero limit is one that the backend does not set.
//
// The digest covers this type's JSON, so a new field must be omitempty.
type Sandbox struct {
	Profile string `json:"profile"`
	Backend string `json:"backend"`
	Image   string `json:"image,omitempty"`
	ImageID string `json:"image_id,omitempty"`
	Runtime string `json:"runtime,omitempty"`
	// Unsandboxed means that the code runs on the host, as the worker's user.
	Unsandboxed bool `json:"unsandboxed,omitempty"`
	// AddedBackend means that the operator's own worker program supplies the backend, and that the rest is as that declares.
	AddedBackend bool `json:"added_backend,omitempty"`
	// Watched means that attempts to leave the sandbox are detected.
	Watched bool `json:"watched"`
	// Egress lists the reachable host:port destinations. "*" is any; empty is none.
	Egress         []string `json:"egress,omitempty"`
	MemoryBytes    int64    `json:"memory_bytes,omitempty"`
	CPUs           float64  `json:"cpus,omitempty"`
	Processes      int64    `json:"processes,omitempty"`
	WorkspaceBytes int64    `json:"workspace_bytes,omitempty"`
	// WorkDir is the host folder under which the workspace is bound.
	WorkDir string   `json:"work_dir,omitempty"`
	Mounts  []string `json:"mounts,omitempty"`
	GPUs    string   `json:"gpus,omitempty"`
	// Env names the variables that the operator set. Their values are not shown.
	Env []string `json:"env,omitempty"`
	// Notebook means that variables persist between Python blocks.
	Notebook bool `json:"notebook,omitempty"`
	// Settings is a hash of all the profile's settings, shown or not.
	Settings string    `json:"settings"`
	Services []Service `json:"services,omitempty"`
}

// Destinations lists all that the sandbox can reach: its Egress, and its services' addresses.
func (s Sandbox) Destinations() []string {
	all := append([]string{}, s.Egress...)
	for _, service := range s.Services {
		all = append(all, service.Address)
	}
	return all
}

// Profile tells a model what it can use in a sandbox.
type Profile struct {
	Name        string   `json:"name"`
	Description string   `json:"description"`
	Languages   []string `json:"languages"`
	// Packages are the installed Python packages, as name==version.
	Packages          []string `json:"packages"`
	Workspace         string   `json:"workspace"`
	TimeoutSeconds    float64  `json:"timeout_seconds"`
	MaxTimeoutSeconds float64  `json:"max_timeout_seconds"`
	// KeepsFiles means that a session's files outlast its sandbox.
	KeepsFiles bool `json:"keeps_files,omitempty"`
	// OrchestratorDownloads means that a session's owner may read its files.
	OrchestratorDownloads bool `json:"orchestrator_downloads,omitempty"`
	// Helpers is the source of the module that blocks can import as "functions".
	Helpers string  `json:"helpers,omitempty"`
	Sandbox Sandbox `json:"sandbox"`
	// Prompt says all this, and the sandbox's rules, in words for a model.
	Prompt string `json:"prompt,omitempty"`
	// Problem says why the profile cannot be used now. Empty means that it can.
	Problem string `json:"problem,omitempty"`
}
