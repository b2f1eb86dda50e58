package outcome

// MaxCalls is the most reads that a block's traffic lists, and also the most other calls, so that no number of reads hides
// a write. MaxConnections is the most addresses.
const (
	MaxCalls       = 200
	MaxConnections = 100
)

// Traffic is what a block sent beyond its sandbox, as its host saw it.
type Traffic struct {
	Connections  []Connection `json:"connections,omitempty"`
	Calls        []Call       `json:"calls,omitempty"`
	CallsDropped int          `json:"calls_dropped,omitempty"`
}

// Connection counts the connections made to one allowed destination.
type Connection struct {
	Destination string `json:"destination"`
	Address     string `json:"address"`
	Count       int    `json:"count"`
}

// Call is a request to an HTTP service or, if it has no Path, a statement in a database.
type Call struct {
	Service string `json:"service"`
	// Verb is a method or a kind of statement, and Count its bytes or rows.
	Verb    string `json:"verb"`
	Path    string `json:"path,omitempty"`
	Status  int    `json:"status,omitempty"`
	Count   int64  `json:"count,omitempty"`
	Refused string `json:"refused,omitempty"`
}

// IsRead reports whether the call is of a kind that changes nothing, and was let through.
func (c Call) IsRead() bool {
	switch c.Verb {
	case "GET", "HEAD", "SELECT", "SHOW", "FETCH", "BEGIN", "COMMIT", "ROLLBACK":
		return c.Refused == ""
	}
	return false
}
