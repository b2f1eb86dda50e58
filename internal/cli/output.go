package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/client"
	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/internal/outcome"
	"github.com/countersign/countersign/internal/retry"
	"github.com/countersign/countersign/signals"
)

func (a *app) outputCommand() *cobra.Command {
	var stderr, partial bool
	cmd := command("output ID", "Write exactly the bytes that a block printed", 1, 1, a.as(auth.Overseer, func(ctx context.Context, c *client.Client, args []string) error {
		o := client.Output{Block: args[0], Stream: "stdout", Partial: partial}
		if stderr {
			o.Stream = "stderr"
		}
		contents, err := c.OpenOutput(ctx, o)
		if err != nil {
			return err
		}
		defer contents.Close()
		return copyText(os.Stdout, contents, display.Output)
	}))
	cmd.Flags().BoolVar(&stderr, "stderr", false, "its standard error, in place of its standard output")
	cmd.Flags().BoolVar(&partial, "partial", false, "if it is not kept whole, give as much of its start as is")
	return cmd
}

// copyText passes untrusted text on: unchanged into a pipe or file, and through escape onto a terminal.
func copyText(f *os.File, contents io.Reader, escape func(string) string) error {
	if !isTerminal(f) {
		_, err := io.Copy(f, contents)
		return err
	}
	for lines := bufio.NewReaderSize(contents, 1<<20); ; {
		line, err := lines.ReadSlice('\n')
		if _, err := f.WriteString(escape(string(line))); err != nil {
			return err
		}
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			return err
		}
	}
}

// outputWriter writes one block's two streams to the command's own.
type outputWriter struct {
	// followed is how far each stream has been read, and written is how many of its bytes a pipe or file has been given.
	// A terminal is shown the ends of a long stream. A pipe gets nothing after a gap, until the block has finished.
	followed, written [2]int64
	midLine           bool
	// failure is why a pipe or file did not get exactly what the block printed.
	failure error
}

func (w *outputWriter) write(p signals.Piece) {
	stream, f := outcome.Stdout, os.Stdout
	if p.Stream == "stderr" {
		stream, f = outcome.Stderr, os.Stderr
	}
	if isTerminal(f) {
		_, _ = f.WriteString(display.Output(p.Text))
		w.midLine = !strings.HasSuffix(p.Text, "\n")
	} else if p.Dropped == 0 && w.written[stream] == w.followed[stream] {
		n, err := f.Write(p.Bytes())
		w.written[stream], w.failure = w.written[stream]+int64(n), cmp.Or(w.failure, err)
	}
	w.followed = p.Next
}

// complete gives a pipe or file what it still lacks of a finished block's streams.
func (w *outputWriter) complete(ctx context.Context, c *client.Client, b signals.Block) {
	for stream, f := range []*os.File{os.Stdout, os.Stderr} {
		if isTerminal(f) || w.written[stream] == w.followed[stream] {
			continue
		}
		var contents io.ReadCloser
		err := retry.For(ctx, handover, func() (err error) {
			contents, err = c.OpenOutput(ctx, client.Output{Block: b.ID, Stream: outcome.StreamNames[stream], From: w.written[stream]})
			return err
		})
		if err == nil {
			err = cmp.Or(copyText(f, contents, display.Output), contents.Close())
		}
		w.written[stream], w.failure = w.followed[stream], cmp.Or(w.failure, err)
	}
}

// exit returns the command's exit code if the output was not whole, and says why.
func (w *outputWriter) exit() error {
	if w.failure == nil {
		return nil
	}
	note("countersign: the output is not whole: %v", w.failure)
	return exitCode(exitNotRun)
}

// report prints a block's stdout and stderr as they arrive, from where w has got to. If the block did not
// succeed, it then says why. With --json it prints only the finished block.
func (a *app) report(ctx context.Context, c *client.Client, id string, w *outputWriter) (signals.Block, error) {
	if a.json {
		b, err := c.Wait(ctx, id)
		if err != nil {
			return b, err
		}
		return b, printJSON(b)
	}
	b, err := c.Follow(ctx, id, client.Following{From: w.followed}, w.write)
	if w.midLine {
		fmt.Fprintln(os.Stderr)
	}
	if err == nil {
		w.complete(ctx, c, b)
		*w = outputWriter{failure: w.failure} // ready for the next block
		a.printReason(b)
	}
	return b, err
}
