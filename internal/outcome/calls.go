package outcome

// MaxCalls is the most reads that an outcome lists, and also the most other calls, so that no number of reads hides a write.
const MaxCalls = 200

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

// AddCall lists a call and returns its index, or else counts it and returns -1.
func (o *Outcome) AddCall(c Call) int {
	alike := 0
	for _, other := range o.Calls {
		if other.IsRead() == c.IsRead() {
			alike++
		}
	}
	if alike >= MaxCalls {
		o.CallsDropped++
		return -1
	}
	o.Calls = append(o.Calls, c)
	return len(o.Calls) - 1
}
