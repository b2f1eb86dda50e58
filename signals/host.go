package signals

// HostState says whether a host takes new work.
type HostState string

// The values of [HostState].
const (
	HostUp       HostState = "up"
	HostDraining HostState = "draining" // it finishes what it has, and takes nothing new
	HostDown     HostState = "down"
)

// Host is a worker, with its ledger and its sandboxes.
type Host struct {
	ID string `json:"id"`
	// Name is the machine's.
	Name    string    `json:"name"`
	Address string    `json:"address"`
	Version string    `json:"version"`
	State   HostState `json:"state"`
	// Problem says why the host is down.
	Problem  string   `json:"problem,omitempty"`
	Profiles []string `json:"profiles"`
	// Capacity is the most sandboxes that it holds at once. Waiting counts those that wait for room.
	Capacity  int `json:"capacity"`
	Sandboxes int `json:"sandboxes"`
	// CheckpointBytes is the size of its store of files, and CheckpointQuota the limit on that.
	CheckpointBytes int64 `json:"checkpoint_bytes"`
	CheckpointQuota int64 `json:"checkpoint_quota"`
	Waiting         int   `json:"waiting"`
	Sessions        int   `json:"sessions"`
}
