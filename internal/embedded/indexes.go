package embedded

import (
	"database/sql"
	"errors"
	"strings"

	"github.com/countersign/countersign/internal/sqlitedb"
	"github.com/countersign/countersign/signals"
)

// dropUnusedIndexes leaves 6 of the 58 indexes that Temporal would rewrite at each change of a block's status.
// A search by another column still works, more slowly. The full-text tables go too, so a search by
// a Text or KeywordList attribute fails. Countersign sets none.
func dropUnusedIndexes(path string, aliases map[string]string) (err error) {
	kept := []string{"default_idx", "by_workflow_id", "by_workflow_type", "by_status"}
	for column, attribute := range aliases {
		if attribute == signals.AttrStatus || attribute == signals.AttrSession {
			kept = append(kept, strings.Replace(column, "Keyword", "by_keyword_", 1))
		}
	}
	db, err := sql.Open("sqlite", "file:"+sqlitedb.EscapePath(path)+"?_pragma=journal_mode(memory)&_pragma=synchronous(off)")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, db.Close()) }()
	var statements string
	err = db.QueryRow(`SELECT group_concat('DROP ' || type || ' ' || name, ';') FROM sqlite_schema
		WHERE tbl_name = 'executions_visibility' AND type IN ('index', 'trigger') AND sql NOT NULL AND name NOT IN (SELECT value FROM json_each(?))
		OR sql LIKE 'CREATE VIRTUAL TABLE executions_visibility%'`, `["`+strings.Join(kept, `","`)+`"]`).Scan(&statements)
	if err == nil {
		_, err = db.Exec(statements)
	}
	return err
}
