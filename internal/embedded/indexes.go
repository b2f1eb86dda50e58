package embedded

import (
	"database/sql"
	"errors"
	"fmt"
	"strings"

	"github.com/countersign/countersign/internal/sqlitedb"
	"github.com/countersign/countersign/internal/wire"
	"github.com/countersign/countersign/signals"
)

// trimIndexes cuts what Temporal rewrites, in a new listing, at each change of a block's status.
// The aliases say which column holds which search attribute.
func trimIndexes(path string, aliases map[string]string) error {
	db, err := sql.Open("sqlite", "file:"+sqlitedb.EscapePath(path)+"?_pragma=journal_mode(memory)&_pragma=synchronous(off)")
	if err != nil {
		return err
	}
	return errors.Join(dropIndexes(db, aliases), narrowTriggers(db), db.Close())
}

// dropIndexes leaves 6 of 58. A search by another column still works, more slowly.
func dropIndexes(db *sql.DB, aliases map[string]string) error {
	kept := []string{"default_idx", "by_workflow_id", "by_workflow_type", "by_status"}
	for column, attribute := range aliases {
		if attribute == signals.AttrStatus || attribute == signals.AttrSession {
			kept = append(kept, strings.Replace(column, "Keyword", "by_keyword_", 1))
		}
	}
	var drops string
	err := db.QueryRow(`SELECT group_concat('DROP INDEX ' || name, ';') FROM sqlite_schema
		WHERE tbl_name = 'executions_visibility' AND type = 'index' AND sql NOT NULL AND name NOT IN (SELECT value FROM json_each(?))`,
		string(wire.Payload(kept).GetData())).Scan(&drops)
	if err == nil {
		_, err = db.Exec(drops)
	}
	return err
}

// narrowTriggers keeps a workflow out of the full-text index unless it has a failing task or a version marker.
// Those are the only two list attributes that say anything here, and so the only two that can be searched by.
func narrowTriggers(db *sql.DB) error {
	var enter, remove string
	body := `(SELECT substr(sql, instr(sql, 'BEGIN')) FROM sqlite_schema WHERE name = ?)`
	if err := db.QueryRow("SELECT "+body+", "+body, "executions_visibility_ai", "executions_visibility_ad").Scan(&enter, &remove); err != nil {
		return err
	}
	statements := "DROP TRIGGER executions_visibility_au; DROP TRIGGER executions_visibility_ai; DROP TRIGGER executions_visibility_ad;"
	for _, t := range []struct{ name, moment, row, body string }{
		{"ai", "AFTER INSERT", "NEW", enter}, {"bu", "BEFORE UPDATE", "OLD", remove}, {"au", "AFTER UPDATE", "NEW", enter}, {"ad", "AFTER DELETE", "OLD", remove},
	} {
		statements += fmt.Sprintf("CREATE TRIGGER executions_visibility_%s %s ON executions_visibility WHEN coalesce(%[3]s.TemporalReportedProblems, %[3]s.TemporalChangeVersion) NOT NULL %[4]s;", t.name, t.moment, t.row, t.body)
	}
	_, err := db.Exec(statements)
	return err
}
