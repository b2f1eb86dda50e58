package backends

// Definition adds a backend to a worker. A profile then uses it with backend = "NAME".
type Definition struct {
	// Name is matched without regard to case. It must not be docker, azure or local, which always mean the built-in backends.
	Name string
	// Guarantees decide which warnings the overseer is shown with every block.
	Guarantees Guarantees
	// New is called once for each profile that names the backend, when the worker starts.
	New func(Settings) (Backend, error)
}

// Guarantees are what a backend claims for its sandboxes. Countersign cannot check them. The zero value claims nothing.
type Guarantees struct {
	// IsolatesHost means that code cannot reach the host's files or processes. Without it, the
	// backend needs the same consent from the operator as the local one does.
	IsolatesHost bool `json:"isolates_host,omitempty"`
	// BlocksNetwork means that code can reach no network destination.
	BlocksNetwork bool `json:"blocks_network,omitempty"`
	// DetectsEscapes means that a block which tries to leave its sandbox ends as [Halted].
	DetectsEscapes bool `json:"detects_escapes,omitempty"`
}

// Settings configure an added backend for one profile.
type Settings struct {
	Profile string
	// HostID tells this worker's sandboxes from those of others that use the same service.
	// The worker removes any sandbox that List returns and that it has no record of, so List must leave theirs out.
	HostID string
	// Dir is the absolute path of a folder for this profile's files alone. It need not exist yet, and is left out of backups.
	Dir string
	// Env is the profile's env table, which every block must be given.
	Env map[string]string
	// Options is the profile's options table, whose meaning is the backend's.
	Options map[string]string
}
