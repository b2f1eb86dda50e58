package signals

// Status is where a block stands. It is authoritative, since a block may exit with any code.
type Status string

// Statuses of a block that has not finished.
const (
	Preparing Status = "preparing"
	Pending   Status = "pending"  // awaits a person
	Approved  Status = "approved" // awaits its turn
	Running   Status = "running"  // it has started
)

// Statuses of a finished block.
const (
	Succeeded Status = "succeeded"
	Failed    Status = "failed"
	TimedOut  Status = "timed_out"
	Denied    Status = "denied"
	Expired   Status = "expired"   // nobody decided in time, or its turn never came
	Invalid   Status = "invalid"   // refused before anyone was asked
	Skipped   Status = "skipped"   // an earlier block did not succeed, a halt applies, or the session is gone
	Escalated Status = "escalated" // the backend was unavailable, or the gate refused
	Halted    Status = "halted"    // it tried to leave the sandbox
	Unknown   Status = "unknown"   // the result is lost
	Cancelled Status = "cancelled"
)

// Statuses lists every status.
func Statuses() []Status {
	return []Status{
		Preparing, Pending, Approved, Running, Succeeded, Failed, TimedOut,
		Denied, Expired, Invalid, Skipped, Escalated, Halted, Unknown, Cancelled,
	}
}

// Finished reports whether the status can no longer change.
func (s Status) Finished() bool {
	return s != "" && s != Preparing && s != Pending && s != Approved && s != Running
}

// Ran says whether a block's code was started.
type Ran string

// The values of [Ran].
const (
	RanYes   Ran = "yes"
	RanNo    Ran = "no"
	RanMaybe Ran = "maybe"
)

// Cause is a fixed word that tells a program why a block ended as it did.
// It is empty for a block that succeeded or has not finished.
type Cause string

// The causes, grouped by the status they accompany.
const (
	CauseExitCode    Cause = "exit_code"
	CauseOutOfMemory Cause = "out_of_memory"
	CauseOutOfSpace  Cause = "out_of_space"

	CauseTimeLimit Cause = "time_limit"

	CauseDenied     Cause = "denied" // also with Cancelled, when the denial came after the start
	CauseNoDecision Cause = "no_decision"
	CauseNoTurn     Cause = "no_turn"
	CauseCancelled  Cause = "cancelled"

	CauseUnstamped       Cause = "unstamped"
	CauseBadCode         Cause = "bad_code"
	CauseBadLanguage     Cause = "bad_language"
	CauseBadFilename     Cause = "bad_filename"
	CauseBadProfile      Cause = "bad_profile"
	CauseBadTimeout      Cause = "bad_timeout"
	CauseBadSession      Cause = "bad_session"
	CauseBadOrder        Cause = "bad_order"
	CauseBatchIncomplete Cause = "batch_incomplete"
	CauseSecret          Cause = "secret"

	CauseEarlierBlock      Cause = "earlier_block"
	CauseSubmitterRevoked  Cause = "submitter_revoked"
	CauseSubmitterHalted   Cause = "submitter_halted" // also with Cancelled, when the halt came during the run
	CauseProfileHalted     Cause = "profile_halted"
	CauseProfileChanged    Cause = "profile_changed"
	CauseSessionClosed     Cause = "session_closed"
	CauseSessionRestarted  Cause = "session_restarted"
	CauseSessionRolledBack Cause = "session_rolled_back"
	CauseSandboxLost       Cause = "sandbox_lost" // also with Unknown, when it was lost during the run

	CauseBackendUnavailable Cause = "backend_unavailable"
	CauseHostUnavailable    Cause = "host_unavailable"
	CauseGateRefused        Cause = "gate_refused"
	CauseNotPrepared        Cause = "not_prepared"
	CauseNeverStarted       Cause = "never_started"

	CauseEscapeAttempt Cause = "escape_attempt"

	CauseResultLost Cause = "result_lost"
	CauseTerminated Cause = "terminated" // with Cancelled, unless the result is lost
)
