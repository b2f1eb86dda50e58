package server

import (
	"context"
	"fmt"
	"os"
	"slices"

	"github.com/countersign/countersign/internal/audit"
	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/datadir"
	"github.com/countersign/countersign/internal/datadir/sqlitedb"
	"github.com/countersign/countersign/internal/runner/ledger"
	"github.com/countersign/countersign/internal/temporal/embedded"
)

// CheckStorage reads all of a data directory's databases, which may be in use, and lists what is wrong with them or with its disk.
func CheckStorage(ctx context.Context, dir datadir.Dir) []error {
	problems := []error{dir.CheckSpace(), checkReceiptsKept(dir), checkPresent(dir, dir.Use())}
	for _, path := range append(embedded.Databases(dir.Path(embedded.Folder)), dir.Path(ledger.File), dir.Path(audit.StoreFile)) {
		problems = append(problems, sqlitedb.Check(ctx, path))
	}
	return slices.DeleteFunc(problems, func(err error) bool { return err == nil })
}

// checkPresent refuses a data directory that has lost something which a start would make anew.
func checkPresent(dir datadir.Dir, use datadir.Use) error {
	var needed []string
	if use != datadir.Worker {
		needed = auth.Files()
	}
	if use == datadir.Alone {
		needed = append(needed, embedded.Required(dir)...)
	}
	if use != datadir.Cluster {
		needed = append(needed, ledger.File)
	}
	return dir.CheckPresent(needed...)
}

// createLedger must come before the audit store is made. After a crash between the two, checkPresent would find the ledger lost.
func createLedger(dir datadir.Dir) error {
	l, err := ledger.Open(dir.Path(ledger.File))
	if err != nil {
		return err
	}
	return l.Close()
}

// receiptsMark is an empty file that is made once the audit store has been.
const receiptsMark = "audit.exists"

// checkReceiptsKept returns an error if the audit store has been deleted or emptied.
func checkReceiptsKept(dir datadir.Dir) error {
	path := dir.Path(audit.StoreFile)
	_, markErr := os.Stat(dir.Path(receiptsMark))
	if info, err := os.Stat(path); markErr == nil && (err != nil || info.Size() == 0) {
		return fmt.Errorf("%s was deleted or emptied, so a start makes new receipts from the histories that Temporal still has: to get the old ones back, restore a backup", path)
	}
	return nil
}
