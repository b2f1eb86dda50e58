package server

import (
	"context"
	"slices"

	"github.com/countersign/countersign/internal/audit"
	"github.com/countersign/countersign/internal/datadir"
	"github.com/countersign/countersign/internal/datadir/sqlitedb"
	"github.com/countersign/countersign/internal/runner/ledger"
	"github.com/countersign/countersign/internal/temporal/embedded"
)

// CheckStorage reads all of a data directory's databases, which may be in use, and lists what is wrong with them or with its disk.
func CheckStorage(ctx context.Context, dir datadir.Dir) []error {
	problems := []error{dir.CheckSpace()}
	for _, path := range append(embedded.Databases(dir.Path(embedded.Folder)), dir.Path(ledger.File), dir.Path(audit.StoreFile)) {
		problems = append(problems, sqlitedb.Check(ctx, path))
	}
	return slices.DeleteFunc(problems, func(err error) bool { return err == nil })
}
