package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/term"

	"github.com/countersign/countersign/internal/apierror"
	"github.com/countersign/countersign/internal/client"
	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/internal/egress"
	"github.com/countersign/countersign/internal/retry"
	"github.com/countersign/countersign/signals"
)

// prompt asks the person at the terminal.
type prompt struct {
	terminal *os.File
	// strayInput is set once something was typed that answered no question about the block on the screen.
	// A "y" could then be the end of a sentence, such as a reason to deny, and so must be confirmed.
	strayInput bool
}

var errNoAnswer = errors.New("the terminal closed before an answer was given")

// openPrompt returns nil if there is no terminal to ask on.
func openPrompt(stdinUsed bool) *prompt {
	if !isTerminal(os.Stderr) {
		return nil
	}
	if isTerminal(os.Stdin) {
		return &prompt{terminal: os.Stdin}
	}
	if !stdinUsed {
		return nil
	}
	tty, err := os.OpenFile(terminalDevice, os.O_RDWR, 0)
	if err != nil {
		return nil
	}
	return &prompt{terminal: tty}
}

// ask returns the next line typed after the question appears. Anything typed before was meant for something else.
func (p *prompt) ask(ctx context.Context, question string) (string, error) {
	p.discardInput()
	return p.readLine(ctx, question)
}

// discardInput drops what was typed and not yet read, and notes whether that was any text.
func (p *prompt) discardInput() {
	// Only in raw mode can a line be read before its Enter.
	saved, err := term.MakeRaw(int(p.terminal.Fd()))
	if err != nil {
		p.strayInput = true
		return
	}
	defer term.Restore(int(p.terminal.Fd()), saved) //nolint:errcheck // it fails only if the terminal has closed
	p.strayInput = p.drain() || p.strayInput
}

func (p *prompt) read() (string, error) {
	buffer := make([]byte, 4096) // a terminal's longest line
	n, err := p.terminal.Read(buffer)
	return string(buffer[:n]), err
}

// readLine shows a question and returns the next line, even one that was typed ahead.
func (p *prompt) readLine(ctx context.Context, question string) (string, error) {
	fmt.Fprint(os.Stderr, styled(os.Stderr, bold, question))
	for !p.hasInput(100 * time.Millisecond) {
		if ctx.Err() != nil {
			fmt.Fprintln(os.Stderr)
			return "", context.Cause(ctx)
		}
	}
	line, err := p.read()
	if err != nil {
		fmt.Fprintln(os.Stderr)
		return "", errNoAnswer
	}
	return strings.TrimSpace(line), nil
}

// confirmed reports whether a "y" was surely meant as an approval of the block.
func (p *prompt) confirmed(ctx context.Context, b signals.Block) bool {
	if !p.strayInput {
		return true
	}
	answer, err := p.ask(ctx, "Other text was typed too, so please confirm. To run the block, type "+b.Digest[:4]+", the first digits of its digest: ")
	return err == nil && strings.EqualFold(answer, b.Digest[:4])
}

var (
	errDecidedElsewhere = errors.New("the block has ended")
	errQuit             = errors.New("the review was ended")
)

// decide asks about a block that is on the screen, and sends the answer. It stops asking if the block ends meanwhile.
// In a review, the block may also be skipped.
func (p *prompt) decide(ctx context.Context, overseer *client.Client, b signals.Block, reviewing bool) error {
	question := "\nRun it? [y]es, [n]o: "
	if reviewing {
		question = "\nRun " + b.ID + "? [y]es, [n]o, [s]kip, [q]uit: "
	}
	forbidden := egress.ForbiddenDestinations(b)
	if len(forbidden) > 0 {
		fmt.Fprintf(os.Stderr, "\n%s Answer x to deny it and tell the agent why.\n", styled(os.Stderr, red, egress.DestinationWarning(b, forbidden)))
	}
	asking, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	defer func() { p.strayInput = false }()
	go func() {
		if _, err := overseer.Wait(asking, b.ID); err == nil {
			stop(errDecidedElsewhere)
		}
	}()
	for {
		answer, err := p.ask(asking, question)
		answer = strings.ToLower(answer)
		switch {
		case err != nil:
		case answer == "y" || answer == "yes":
			if !p.confirmed(asking, b) {
				continue
			}
			err = retry.For(ctx, handover, func() error { return overseer.Approve(ctx, b.ID, signals.Decision{Digest: b.Digest}) })
		case answer == "n" || answer == "no":
			// Keep asking for the reason even if the block ends. Otherwise the rest of the reason would be typed at
			// the next block's question.
			reason, _ := p.readLine(ctx, "Reason, for the submitter (optional): ") // the denial stands without one
			uncancellable := context.WithoutCancel(ctx)
			err = retry.For(uncancellable, handover, func() error { return overseer.Deny(uncancellable, b.ID, reason) })
		case answer == "x" && len(forbidden) > 0:
			err = retry.For(ctx, handover, func() error { return overseer.Deny(ctx, b.ID, egress.DestinationDenial(b, forbidden)) })
		case reviewing && (answer == "s" || answer == "skip"):
		case reviewing && (answer == "q" || answer == "quit"):
			return errQuit
		default:
			p.strayInput = p.strayInput || answer != ""
			continue
		}
		if errors.Is(err, errDecidedElsewhere) || apierror.IsConflict(err) {
			note("The block was decided elsewhere, or has ended.")
			return nil
		}
		if err == nil && reviewing {
			note("%s %s.", map[byte]string{'y': "Approved", 'n': "Denied", 'x': "Denied", 's': "Skipped"}[answer[0]], b.ID)
		}
		if err == nil && answer[0] == 'y' && b.Approvers != nil {
			noteMissingApprovals(ctx, overseer, b.ID)
		} else if later := b.BatchSize - b.Position; err == nil && later > 0 && strings.ContainsAny(answer[:1], "nx") {
			note("The rest of its reply, %s, is skipped.", display.Count(later, "block"))
		}
		return err
	}
}
