package runner

import (
	"bytes"
	"fmt"

	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/internal/guest/outcome"
	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/internal/runner/ledger"
	"github.com/countersign/countersign/signals"
)

// resultOf words an outcome, with every secret masked.
func (r *Runner) resultOf(c ledger.Claim, o outcome.Outcome) *payload.Result {
	if extra := len(o.Files) - outcome.MaxFiles; extra > 0 { // an added backend may not keep to the limit
		o.Files, o.FilesDropped = o.Files[:outcome.MaxFiles], o.FilesDropped+extra
	}
	o.Folders = o.Folders[:min(len(o.Folders), outcome.MaxFolders)]
	r.mask(&o)
	var profile signals.Sandbox
	if p := r.Config.Profiles[c.Sandbox.Profile]; p != nil {
		profile = p.Sandbox("")
	}
	result := &payload.Result{Ran: signals.RanYes, Outcome: &o}
	end := func(status signals.Status, cause signals.Cause, format string, args ...any) {
		result.Status, result.Cause, result.Reason = status, cause, fmt.Sprintf(format, args...)
	}
	switch {
	case o.End == outcome.Halted:
		end(signals.Halted, signals.CauseEscapeAttempt, "the block was stopped because it tried to %s, and %s is halted until an operator resumes it", o.Attempt, c.Submitter)
	case o.End == outcome.TimedOut:
		end(signals.TimedOut, signals.CauseTimeLimit, "the block was stopped at its time limit of %s: do less in one block, or ask for a longer limit", c.Timeout)
	case o.End == outcome.Killed:
		end(signals.Cancelled, signals.CauseCancelled, "the block was cancelled while it ran")
	case o.End == outcome.OutOfMemory && profile.MemoryBytes > 0:
		end(signals.Failed, signals.CauseOutOfMemory, "the block ran out of memory (the sandbox has %s, its files included): work in smaller pieces", display.Bytes(profile.MemoryBytes))
	case o.End == outcome.OutOfMemory:
		end(signals.Failed, signals.CauseOutOfMemory, "the block ran out of memory: work in smaller pieces")
	case o.ExitCode != 0:
		end(signals.Failed, signals.CauseExitCode, "the block exited with code %d%s", o.ExitCode, advice(o.Output.Streams[outcome.Stderr].Data, profile))
	case o.End != outcome.Exited:
		return payload.Lost(signals.CauseResultLost, "its backend did not say how the block ended")
	default:
		result.Status = signals.Succeeded
	}
	if o.KernelLost && result.Reason == "" {
		result.Reason = "the notebook's kernel was ended, so its variables are gone"
	} else if o.KernelLost {
		result.Reason += "; the notebook's kernel was ended, so its variables are gone"
	}
	return result
}

// advice names the sandbox's limit behind a failure that would otherwise puzzle a model.
func advice(stderr []byte, profile signals.Sandbox) string {
	says := func(text string) bool { return bytes.Contains(stderr, []byte(text)) }
	switch {
	case says("No matching distribution found") && len(profile.Egress) == 0:
		return ": this profile has no network, so ask the operator for an image with that package, an uploaded wheel, or a profile that allows a package index"
	case says("No space left on device"):
		return ": a folder of the sandbox is full, so remove files or write less"
	case profile.Processes > 0 && (says("Resource temporarily unavailable") || says("Cannot fork") || says("can't start new thread")):
		return fmt.Sprintf(": it may have reached the sandbox's limit of %d processes and threads", profile.Processes)
	}
	return ""
}

func (r *Runner) mask(o *outcome.Outcome) {
	for _, stream := range o.Output.Streams {
		r.Secrets.Mask(stream.Data)
		if stream.Dropped > 0 && len(stream.Data) > outcome.Keep {
			r.Secrets.MaskCut(stream.Data[:outcome.Keep], stream.Data[outcome.Keep:])
		}
	}
	o.Attempt = display.Line(display.Cut(r.Secrets.String(o.Attempt), 500))
	for i := range o.Files {
		o.Files[i].Name = r.Secrets.String(o.Files[i].Name)
	}
	for i := range o.Folders {
		o.Folders[i].Name = r.Secrets.String(display.Cut(o.Folders[i].Name, 300))
	}
	for i := range o.Connections {
		o.Connections[i].Destination = r.Secrets.String(o.Connections[i].Destination)
	}
}
