package cli

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"os"
	"regexp"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/countersign/countersign/internal/audit"
	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/auth/signature"
	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/worker"
)

// maxRecord bounds one export or receipt. Temporal ends a history at 50 MiB.
const maxRecord = 128 << 20

var headText = regexp.MustCompile(`^[1-9][0-9]*:[0-9a-f]{64}$`)

// verifier holds the flags of `audit verify` and `audit replay`.
type verifier struct {
	*app
	keyFile, head string
}

func (v *verifier) addKeysFlag(cmd *cobra.Command) {
	cmd.Flags().StringVar(&v.keyFile, "keys", "", "the server's public keys (default: keys/public.pem in the data directory)")
}

// keys loads the public keys from a file that the auditor chose, and never from the record being checked.
func (v *verifier) keys() (signature.Keys, error) {
	keys, err := auth.LoadKeys(cmp.Or(v.keyFile, v.dir.Path(auth.KeyFolder, auth.PublicKeysFile)))
	if errors.Is(err, fs.ErrNotExist) {
		err = fmt.Errorf("%w: give a copy of the server's keys/public.pem with --keys", err)
	}
	return keys, err
}

// eachRecord visits the JSON values in a file, in whichever Unicode form a shell saved it.
func eachRecord(path string, visit func(number int, record []byte) error) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	limited := &io.LimitedReader{R: transform.NewReader(bufio.NewReader(f), unicode.BOMOverride(transform.Nop))}
	decoder := json.NewDecoder(limited)
	for number := 1; ; number++ {
		limited.N = maxRecord
		var record json.RawMessage
		err := decoder.Decode(&record)
		if errors.Is(err, io.EOF) && number > 1 {
			return nil
		}
		if err != nil {
			return fmt.Errorf("%s: record %d is not whole JSON of at most %d MiB (%w): give the output of `audit export`, or of `audit log --all --json`", path, number, maxRecord>>20, err)
		}
		if err := visit(number, record); err != nil {
			return fmt.Errorf("%s: record %d: %w", path, number, err)
		}
	}
}

func (v *verifier) checkExport(record []byte, keys signature.Keys, replay audit.Replayer) error {
	export, err := audit.ParseExport(record)
	if err != nil {
		return err
	}
	report, err := audit.Check(export, keys, replay)
	if err != nil {
		return err
	}
	r, problems := report.Receipt, append([]string{}, report.Problems...)
	var failure error
	if len(problems) > 0 {
		failure = fmt.Errorf("the block %.64s does not verify:\n  %s", r.ID, strings.Join(problems, "\n  "))
	}
	if v.json {
		summary := map[string]any{"id": r.ID, "ok": failure == nil, "problems": problems, "head": r.Head(), "timeline": report.Timeline, "could_approve": r.CouldApprove}
		return cmp.Or(printJSON(summary), failure)
	} else if failure != nil {
		return failure
	}
	if replay != nil {
		err = printRows(v.app, report.Timeline, "", "TIME EVENT WHAT", func(s audit.Step) []string { return []string{display.Time(s.At), fmt.Sprint(s.Event), s.What} })
	}
	if len(r.CouldApprove) > 0 {
		fmt.Println("Able to approve it while it waited:", display.Line(strings.Join(r.CouldApprove, ", ")))
	}
	return cmp.Or(err, v.print(nil, "Verified: the block %s is as receipt %d records it.", r.ID, r.Seq))
}

func (a *app) auditReplayCommand() *cobra.Command {
	v := &verifier{app: a}
	cmd := command("replay FILE", "Check and replay an export, and print its timeline. This never runs the block", 1, 1, func(_ context.Context, args []string) error {
		keys, err := v.keys()
		if err != nil {
			return err
		}
		return eachRecord(args[0], func(_ int, record []byte) error { return v.checkExport(record, keys, worker.Replay) })
	})
	v.addKeysFlag(cmd)
	return cmd
}

func (a *app) auditVerifyCommand() *cobra.Command {
	v := &verifier{app: a}
	cmd := command("verify [FILE]", "Verify the chain of receipts, a saved copy of it, or an export", 0, 1, v.verify)
	v.addKeysFlag(cmd)
	cmd.Flags().Func("head", "a `head` that an earlier verify printed, which the chain must contain", func(head string) error {
		v.head = head
		if !headText.MatchString(head) {
			return errors.New("it must be as `audit verify` printed it: a number, a colon and 64 digits")
		}
		return nil
	})
	return cmd
}

func (v *verifier) verify(ctx context.Context, args []string) error {
	keys, err := v.keys()
	if err != nil {
		return err
	}
	chain := &audit.Chain{Keys: keys, Expect: v.head}
	exports := 0
	if len(args) == 0 {
		err = v.withRecords(func(ctx context.Context, r records, _ []string) error {
			return r.each(ctx, url.Values{"entries": {audit.AllEntries}}, func(rows []audit.Receipt) (err error) {
				for i := 0; i < len(rows) && err == nil; i++ {
					err = chain.Add(rows[i])
				}
				return err
			})
		})(ctx, nil)
	} else {
		err = eachRecord(args[0], func(_ int, record []byte) error {
			_, err := audit.ParseExport(record)
			isExport := !errors.Is(err, audit.ErrNotExport)
			if isExport && v.head != "" {
				return errors.New("--head applies to a chain, and this is one block's export")
			}
			if isExport {
				exports++
				return v.checkExport(record, keys, nil)
			}
			receipt, err := audit.ParseReceipt(record)
			if err != nil {
				return err
			}
			return chain.Add(receipt)
		})
	}
	last, endErr := chain.End()
	err = cmp.Or(err, endErr)
	switch {
	case err != nil || exports > 0 && last.Seq == 0:
		return err
	case last.Seq == 0:
		return v.print(map[string]any{"ok": true, "receipts": 0, "head": ""}, "There are no receipts yet.")
	}
	receipts := last.Seq - chain.Events
	return v.print(map[string]any{"ok": true, "receipts": receipts, "events": chain.Events, "head": last.Head()}, "Verified %s and %s. Keep this head, for --head: %s",
		display.Count(int(receipts), "receipt"), display.Count(int(chain.Events), "event"), last.Head())
}
