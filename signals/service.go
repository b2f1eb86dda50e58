package signals

// Service is an outside system that a sandbox may use. The host adds its credential, which the sandbox never has.
type Service struct {
	Name        string `json:"name"`
	Description string `json:"description,omitempty"`
	URL         string `json:"url"`
	// Address is its host:port.
	Address string `json:"address"`
	// Variable holds, in the sandbox, the URL to use.
	Variable string `json:"variable"`
	// Allow lists the methods and paths of an HTTP service. It is empty for a database.
	Allow []string `json:"allow,omitempty"`
	// Writable means that more than reading is allowed.
	Writable bool `json:"writable,omitempty"`
}

// Request is one that a block made of an HTTP service.
type Request struct {
	Service string `json:"service"`
	Method  string `json:"method"`
	// Path has no query.
	Path string `json:"path"`
	// Status is zero if no answer is on record. Bytes is the size of the answer's body.
	Status int   `json:"status"`
	Bytes  int64 `json:"bytes"`
	// Refused says why it was not passed on.
	Refused string `json:"refused,omitempty"`
}

// Statement is one that a block ran in a database.
type Statement struct {
	Service string `json:"service"`
	// Kind is the database's word for it, such as SELECT. It is ERROR for one that failed, and CANCELLED for one that the block left running.
	Kind string `json:"kind"`
	Rows int64  `json:"rows"`
	// Refused says why it, or its connection, was not passed on.
	Refused string `json:"refused,omitempty"`
}
