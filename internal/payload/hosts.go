package payload

import "time"

// Route is how a workflow reaches a host.
type Route struct {
	// Queue is where the host takes activities. Empty means that there is no host yet.
	Queue string `json:"queue,omitempty"`
	// HostTimeout is how long the host may leave an activity untaken before it counts as dead.
	// It is zero for a host in the same process as Temporal, since the two are only ever down together.
	HostTimeout time.Duration `json:"host_timeout,omitempty"`
}

// Registration is what a host says of itself, in the memo of its workflow.
type Registration struct {
	Route
	ID   string `json:"id"`
	Name string `json:"name"`
	// Address is the host:port at which the server reaches it, for files and live output.
	Address  string           `json:"address"`
	Version  string           `json:"version"`
	Protocol int              `json:"protocol"`
	Capacity int              `json:"capacity"`
	Profiles map[string]Offer `json:"profiles"`
	// Reloads are its process's latest, for the server to record.
	Reloads []Reloaded `json:"reloads,omitempty"`
}

// Reloaded is a reload of a worker's configuration.
type Reloaded struct {
	At    time.Time `json:"at"`
	Found string    `json:"found"`
}

// HostProtocol is the version of all that a server and its workers say to each other. They work together only if it is the same.
const HostProtocol = 1

// RegistrationLife is how long a registration stands unless its host renews it.
const RegistrationLife = 24 * time.Hour

// Offer is what the server must know of one of a host's profiles.
type Offer struct {
	// Tags are the languages that the profile adds to the usual ones.
	Tags                  []string `json:"tags,omitempty"`
	Unsandboxed           bool     `json:"unsandboxed,omitempty"`
	OrchestratorDownloads bool     `json:"orchestrator_downloads,omitempty"`
	Approvers             []string `json:"approvers,omitempty"`
	Submitters            []string `json:"submitters,omitempty"`
}
