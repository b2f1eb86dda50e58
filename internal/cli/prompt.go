package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/countersign/countersign/internal/client"
	"github.com/countersign/countersign/signals"
)

// prompt asks the person at the terminal.
type prompt struct {
	terminal *os.File
	// line is the read in progress, if any.
	line chan *string
}

var errNoAnswer = errors.New("the terminal closed before an answer was given")

// openPrompt returns nil if there is no terminal to ask on.
func openPrompt(stdinUsed bool) *prompt {
	if !isTerminal(os.Stderr) {
		return nil
	} else if isTerminal(os.Stdin) {
		return &prompt{terminal: os.Stdin}
	} else if !stdinUsed {
		return nil
	}
	tty, err := os.Open("/dev/tty")
	if err != nil {
		return nil
	}
	return &prompt{terminal: tty}
}

// ask returns the next line typed after the question appears. Anything typed before was meant for something else.
func (p *prompt) ask(ctx context.Context, question string) (string, error) {
	discardInput(p.terminal)
	if p.line == nil || len(p.line) > 0 {
		line := make(chan *string, 1)
		p.line = line
		go func() {
			if text, err := bufio.NewReader(p.terminal).ReadString('\n'); err == nil {
				line <- &text
			} else {
				line <- nil
			}
		}()
	}
	fmt.Fprint(os.Stderr, styled(os.Stderr, bold, question))
	select {
	case text := <-p.line:
		if p.line = nil; text == nil {
			fmt.Fprintln(os.Stderr)
			return "", errNoAnswer
		}
		return strings.TrimSpace(*text), nil
	case <-ctx.Done():
		fmt.Fprintln(os.Stderr)
		return "", context.Cause(ctx)
	}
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
	asking, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	go func() {
		if _, err := overseer.Wait(asking, b.ID); err == nil {
			stop(errDecidedElsewhere)
		}
	}()
	for {
		answer, err := p.ask(asking, question)
		switch answer = strings.ToLower(answer); {
		case err != nil:
		case answer == "y" || answer == "yes":
			err = client.Persist(ctx, func() error { return overseer.Approve(ctx, b.ID, signals.Decision{Digest: b.Digest}) })
		case answer == "n" || answer == "no":
			reason, _ := p.ask(asking, "Reason, for the submitter (optional): ") // the denial stands without one
			lasting := context.WithoutCancel(ctx)
			err = client.Persist(lasting, func() error { return overseer.Deny(lasting, b.ID, reason) })
		case reviewing && (answer == "s" || answer == "skip"):
		case reviewing && (answer == "q" || answer == "quit"):
			return errQuit
		default:
			continue
		}
		if errors.Is(err, errDecidedElsewhere) || isConflict(err) {
			note("The block was decided elsewhere, or has ended.")
			return nil
		} else if err == nil && reviewing {
			note("%s %s.", map[byte]string{'y': "Approved", 'n': "Denied", 's': "Skipped"}[answer[0]], b.ID)
		}
		return err
	}
}
