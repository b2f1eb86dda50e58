package runner

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/countersign/countersign/internal/config"
	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/internal/outcome"
	"github.com/countersign/countersign/internal/payload"
	"github.com/countersign/countersign/internal/runner/ledger"
	"github.com/countersign/countersign/internal/runner/session"
	"github.com/countersign/countersign/signals"
)

// resultOf words an outcome, with every secret masked.
func (op Op) resultOf(c ledger.Claim, o outcome.Outcome) *payload.Result {
	if extra := len(o.Files) - outcome.MaxFiles; extra > 0 { // an added backend may not keep to the limit
		o.Files, o.FilesDropped = o.Files[:outcome.MaxFiles], o.FilesDropped+extra
	}
	if extra := len(o.Deleted) - outcome.MaxFiles; extra > 0 {
		o.Deleted, o.DeletedDropped = o.Deleted[:outcome.MaxFiles], o.DeletedDropped+extra
	}
	o.Folders = o.Folders[:min(len(o.Folders), outcome.MaxFolders)]
	op.mask(&o)
	displaysNote := op.keepDisplays(c, &o)
	p := cmp.Or(op.Config.Profiles[c.Sandbox.Profile], &config.Profile{})
	profile := p.Sandbox("")
	if o.LimitMet == outcome.HostReserve {
		op.AlertUnsaved(fmt.Sprintf("reserve.%s.%d", op.ID(), time.Now().Unix()/3600), errors.New("free some room on it"), signals.Alert{
			Block: c.Block, Profile: p.Name, Message: "the disk of the Docker engine is nearly full, so blocks that write are stopped",
		})
	}
	result := &payload.Result{Ran: signals.RanYes, Outcome: &o}
	end := func(status signals.Status, cause signals.Cause, format string, args ...any) {
		result.Status, result.Cause, result.Reason = status, cause, fmt.Sprintf(format, args...)
	}
	memory := ""
	if profile.MemoryBytes > 0 && p.FilesOnDisk() {
		memory = fmt.Sprintf(" (the sandbox has %s)", display.Bytes(profile.MemoryBytes))
	} else if profile.MemoryBytes > 0 {
		memory = fmt.Sprintf(" (the sandbox has %s, its files included)", display.Bytes(profile.MemoryBytes))
	}
	switch {
	case o.End == outcome.Halted:
		end(signals.Halted, signals.CauseEscapeAttempt, "the block was stopped because it tried to %s, and %s is halted until an operator resumes it", o.Attempt, c.Submitter)
	case o.End == outcome.TimedOut && o.MemoryKills > 0: // it has probably been waiting for the process that was killed
		end(signals.TimedOut, signals.CauseTimeLimit, "the block was stopped at its time limit of %s", c.Timeout)
	case o.End == outcome.TimedOut:
		end(signals.TimedOut, signals.CauseTimeLimit, "the block was stopped at its time limit of %s: do less in one block, or ask for a longer limit", c.Timeout)
	case o.End == outcome.Killed:
		end(signals.Cancelled, signals.CauseCancelled, "the block was cancelled while it ran")
	case o.End == outcome.OutOfMemory:
		end(signals.Failed, signals.CauseOutOfMemory, "the block ran out of memory%s: work in smaller pieces", memory)
	case o.End == outcome.OutOfSpace:
		end(signals.Failed, signals.CauseOutOfSpace, "the block was stopped because %s", limitMet(o.LimitMet, p))
	case o.ExitCode != 0 && o.LimitMet != "":
		end(signals.Failed, signals.CauseOutOfSpace, "the block exited with code %d, and %s", o.ExitCode, limitMet(o.LimitMet, p))
	case o.ExitCode != 0:
		end(signals.Failed, signals.CauseExitCode, "the block exited with code %d%s", o.ExitCode, cmp.Or(op.missingModuleAdvice(o.Output, profile), advice(o.Output.Streams[outcome.Stderr].Data, p)))
	case o.End != outcome.Exited:
		return payload.Lost(signals.CauseResultLost, "its backend did not say how the block ended")
	default:
		result.Status = signals.Succeeded
	}
	note := func(applies bool, text string) {
		if applies {
			result.Reason = strings.TrimPrefix(result.Reason+"; "+text, "; ")
		}
	}
	note(o.MemoryKills > 0 && o.End != outcome.OutOfMemory, "a process of the block ran out of memory and was killed"+memory+", so its work is missing: work in smaller pieces")
	note(o.LimitMet != "" && result.Cause != signals.CauseOutOfSpace, limitMet(o.LimitMet, p))
	note(o.KernelLost, "the notebook's kernel was ended, so its variables are gone")
	note(o.LeftRunning > 0, fmt.Sprintf("the processes that the block left running (%d) were killed, since none outlives its block: start a server and use it in one block", o.LeftRunning))
	note(displaysNote != "", displaysNote)
	outputNote := op.outputNote(c.Sandbox.Profile, o.Output)
	note(outputNote != "", outputNote)
	return result
}

func (op Op) displaysKeptFor(c ledger.Claim) time.Duration {
	if p := op.Config.Profiles[c.Sandbox.Profile]; p != nil {
		return max(session.DisplaysKept, p.KeepFiles.Duration)
	}
	return session.DisplaysKept
}

// keepDisplays moves the data of what a block showed from its outcome to the store. It returns a note on any that were left out.
func (op Op) keepDisplays(c ledger.Claim, o *outcome.Outcome) (note string) {
	// Again, since on some backends a block can forge its outcome.
	var names []string
	data := map[string][]byte{}
	for _, d := range o.Displays {
		names, data[d.Name] = append(names, d.Name), d.Data
	}
	o.ListDisplays(names, func(name string, _ int) []byte { return data[name] })
	if o.DisplaysDropped > 0 {
		note = fmt.Sprintf("%d of the figures that the block showed were left out, since a block returns at most %d, with %s in all",
			o.DisplaysDropped, outcome.MaxDisplays, display.Bytes(outcome.MaxDisplayBytes))
	}
	if len(o.Displays) == 0 {
		return note
	}
	for i, d := range o.Displays {
		op.Secrets.Mask(d.Data)
		o.Displays[i].Size, o.Displays[i].SHA256 = int64(len(d.Data)), fmt.Sprintf("%x", sha256.Sum256(d.Data))
	}
	if err := op.Store.KeepDisplays(c.Block, o.Displays, time.Now().Add(op.displaysKeptFor(c))); err != nil {
		note = "the figures that the block showed could not all be stored, and the operator has been told"
		op.AlertUnsaved(c.Block, err, signals.Alert{
			Block: c.Block, Session: c.Sandbox.Session, Submitter: c.Submitter, Profile: c.Sandbox.Profile, Message: "the figures that the block showed could not all be kept",
		})
	}
	for i := range o.Displays {
		o.Displays[i].Data = nil
	}
	return note
}

var missingModule = regexp.MustCompile(`(?m)(?:ModuleNotFoundError|python[\d.]*): No module named '?(\w{1,100})[\w.]*'?$`)

// missingModuleAdvice tells a model what it can import, so that it need not spend an approval on finding out.
func (op Op) missingModuleAdvice(output outcome.Output, profile signals.Sandbox) string {
	_, _, text := output.Text()
	match, backend := missingModule.FindStringSubmatch(text), op.Backends[profile.Profile]
	if match == nil || backend == nil {
		return ""
	}
	ctx, cancel := context.WithTimeout(op.Life, 10*time.Second)
	defer cancel()
	advice := fmt.Sprintf(": it could not import %s; if that is a package, ask the user to have the operator add it to the profile %s", match[1], profile.Profile)
	if len(profile.Egress) > 0 {
		advice += ", or install it with pip if the profile can reach an index"
	}
	if packages, err := backend.Packages(ctx); err == nil {
		advice += "; the installed packages are " + cmp.Or(display.PackageNames(packages), "none, besides the standard library")
	}
	return advice
}

// limitMet words the limit on a sandbox's files that a block met.
func limitMet(limit string, p *config.Profile) string {
	const remedy = ": remove files or write less"
	switch limit {
	case outcome.HostReserve:
		return "the host's disk is nearly full: write less, or wait for the operator, who has been told"
	case "max_files":
		return fmt.Sprintf("the sandbox met its limit of %d files and folders (max_files)%s", p.MaxFiles, remedy)
	case "tmp_size":
		return fmt.Sprintf("/tmp met its limit of %s (tmp_size)%s", display.Bytes(p.Tmp.Bytes), remedy)
	case "home_size":
		return fmt.Sprintf("the home folder met its limit of %s (home_size)%s", display.Bytes(p.Home.Bytes), remedy)
	}
	return fmt.Sprintf("the sandbox's files met their limit of %s (workspace_size)%s", display.Bytes(p.Workspace.Bytes), remedy)
}

// foldersInMemory lists the folders that the kernel refuses to write to once they are full, with their sizes.
func foldersInMemory(p *config.Profile) string {
	folders := "/dev/shm holds " + display.Bytes(p.Container().SharedMemory())
	if !p.FilesOnDisk() {
		folders = fmt.Sprintf("/tmp holds %s (tmp_size), the home folder holds %s (home_size), and %s", display.Bytes(p.Tmp.Bytes), display.Bytes(p.Home.Bytes), folders)
	}
	if !p.FilesOnDisk() && p.WorkDir == "" {
		folders = fmt.Sprintf("/workspace holds %s (workspace_size), %s", display.Bytes(p.Workspace.Bytes), folders)
	}
	return folders
}

// advice names the sandbox's limit behind a failure that would otherwise puzzle a model.
func advice(stderr []byte, p *config.Profile) string {
	profile := p.Sandbox("")
	says := func(text string) bool { return bytes.Contains(stderr, []byte(text)) }
	switch {
	case says("No matching distribution found") && len(profile.Egress) == 0:
		return ": this profile has no network, so ask the operator for an image with that package, an uploaded wheel, or a profile that allows a package index"
	case says("ENOTCACHED") && len(profile.Egress) == 0:
		return ": this profile has no network, so ask the operator for an image with that package, or for an upload of node_modules"
	case says("No space left on device") && p.Backend == config.BackendDocker:
		return ": a folder of the sandbox is full, so remove files or write less; " + foldersInMemory(p)
	case says("No space left on device"):
		return ": a folder of the sandbox is full, so remove files or write less"
	case profile.Processes > 0 && (says("Resource temporarily unavailable") || says("Cannot fork") || says("can't start new thread")):
		return fmt.Sprintf(": it may have reached the sandbox's limit of %d processes and threads", profile.Processes)
	}
	return ""
}

func (op Op) mask(o *outcome.Outcome) {
	for i, stream := range o.Output.Streams {
		if stream.StoredWhole() {
			continue // its ends are those of the masked stream
		}
		if op.Secrets.Mask(stream.Data); stream.Dropped == 0 {
			o.Output.Streams[i].SHA256 = fmt.Sprintf("%x", sha256.Sum256(stream.Data))
		} else if len(stream.Data) > outcome.Keep {
			op.Secrets.MaskCut(stream.Data[:outcome.Keep], stream.Data[outcome.Keep:])
		}
	}
	o.Attempt = display.Line(display.Cut(op.Secrets.String(o.Attempt), 500))
	for _, files := range [][]outcome.File{o.Files, o.Deleted} {
		for i, f := range files {
			if files[i].Name = op.Secrets.String(f.Name); f.Change != outcome.Created && f.Change != outcome.Changed {
				files[i].Change = ""
			}
		}
	}
	for i := range o.Folders {
		o.Folders[i].Name = op.Secrets.String(display.Cut(o.Folders[i].Name, 300))
	}
	for i := range o.Connections {
		o.Connections[i].Destination = op.Secrets.String(o.Connections[i].Destination)
	}
}
