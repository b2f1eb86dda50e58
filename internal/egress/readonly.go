package egress

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/countersign/countersign/internal/display"
)

// commitGuard keeps a read-only session from committing a change. Rights are not enough for that: PostgreSQL lets every role
// change its own password and make large objects, also through SQL that a function puts together.
//
// The server itself knows whether a transaction has written, so the guard has it check after each statement, before anything
// can commit. A failed check aborts the transaction. Each statement goes in a Parse request, which the server refuses if it
// holds more than one, so no mistake in reading SQL here can put a write and a COMMIT between two checks.
type commitGuard struct {
	*relay
	server io.Writer
	// latest is what the last request made: a prepared statement or a portal. A request that uses it is of the same statement.
	latest string
	// unchecked is set if the server may have written since the last check.
	unchecked bool
	// harmless has the text of some prepared statements that cannot write, by their names.
	harmless map[string]string
}

const (
	// readOnlyCode is the SQLSTATE of a write in a read-only transaction, whether the server or the guard refuses it.
	readOnlyCode = "25006"
	refusedWrite = "the service is read-only, and the statement would change the database"
	// The query of such a cursor runs during the commit, after the last check.
	refusedCursor = "the service is read-only, and keeps no cursor past its transaction: declare it without WITH HOLD"
	refusedKind   = "the service is read-only, and takes no DO, CALL, PREPARE TRANSACTION or ALTER SYSTEM, since they can commit by themselves"

	// maxStatement bounds the text of a query for a read-only service.
	maxStatement = 4 << 20
	checkName    = "countersign_check"
	noParameters = "\x00\x00"
)

var (
	checkSQL = "DO $$BEGIN IF pg_catalog.txid_current_if_assigned() IS NOT NULL THEN " + raise(refusedWrite) +
		" ELSIF EXISTS (SELECT FROM pg_catalog.pg_cursor() WHERE is_holdable) THEN " + raise(refusedCursor) + " END IF; END$$"

	commitsByItself = regexp.MustCompile(`^(DO|CALL|PREPARE TRANSACTION|ALTER SYSTEM)\b`)
	// These run no function. A check after them would stop a transaction from choosing its isolation level, or from being rolled back.
	cannotWrite = regexp.MustCompile(`^$|^(BEGIN|START|SET|RESET|SHOW|SAVEPOINT|RELEASE|ROLLBACK|ABORT|COMMIT|END|DISCARD)\b`)
)

func raise(why string) string {
	return "RAISE 'countersign: " + why + "' USING ERRCODE = '" + readOnlyCode + "';"
}

// pass takes one request from the client.
func (g *commitGuard) pass(in *bufio.Reader, kind byte, size int) error {
	if kind == functionCall || size > maxStatement {
		return fmt.Errorf("%w, and takes no direct call of a function, and no statement over %s", errCanWrite, display.Bytes(maxStatement))
	}
	message := make([]byte, size)
	if _, err := io.ReadFull(in, message); err != nil {
		return err
	}
	first, rest, _ := strings.Cut(string(message[5:]), "\x00")
	second, rest, _ := strings.Cut(rest, "\x00")
	var err error
	switch kind {
	case query:
		return g.query(first)
	case parse:
		return g.parse(first, second, rest, 0)
	case bind:
		// Only a statement that has just been parsed is sure to be the one that its name stood for.
		if sql, isHarmless := g.harmless[second]; isHarmless && g.latest != "statement "+second {
			err = errors.Join(g.send(&pgproto3.Close{ObjectType: 'S', Name: second}, closed), g.parse(second, sql, noParameters, parsed))
		}
		err = errors.Join(err, g.advance("statement "+second, "portal "+first))
	case execute:
		err = g.advance("portal "+first, "")
	case syncRequest:
		err = g.check()
	}
	if err != nil {
		return err
	}
	return g.write(message, 0)
}

// query sends each statement of a simple query by itself.
func (g *commitGuard) query(sql string) error {
	for _, statement := range splitStatements(sql) {
		err := errors.Join(g.parse("", statement, noParameters, parsed), g.send(&pgproto3.Bind{}, bound),
			g.send(&pgproto3.Describe{ObjectType: 'P'}, noRows), g.send(&pgproto3.Execute{}, 0))
		if err != nil {
			return err
		}
	}
	return errors.Join(g.check(), g.send(&pgproto3.Sync{}, 0))
}

// parse begins a statement. parameters are the encoded types of its parameters.
func (g *commitGuard) parse(name, sql, parameters string, hidden byte) error {
	words := firstWords(sql)
	if commitsByItself.MatchString(words) { // the server raises the error, so that the session goes on as after any other
		sql = "DO $$BEGIN " + raise(refusedKind) + " END$$"
	}
	if err := g.check(); err != nil {
		return err
	}
	g.latest, g.unchecked = "statement "+name, !cannotWrite.MatchString(words)
	delete(g.harmless, name)
	if !g.unchecked && len(g.harmless) < 100 && len(name)+len(sql) < 1000 && parameters == noParameters {
		g.harmless[name] = sql
	}
	body := name + "\x00" + sql + "\x00" + parameters
	return g.write(append(binary.BigEndian.AppendUint32([]byte{parse}, uint32(4+len(body))), body...), hidden)
}

// advance notes a request that takes a statement a step further. Unless that is the latest statement, it could be any.
func (g *commitGuard) advance(uses, makes string) (err error) {
	if uses != g.latest {
		err = g.check()
		g.unchecked = true
	}
	g.latest = makes
	return err
}

// check ends the latest statement. It uses names of its own, so the client's unnamed statement and portal stay.
func (g *commitGuard) check() error {
	if g.latest = ""; !g.unchecked {
		return nil
	}
	g.unchecked = false
	return errors.Join(
		g.send(&pgproto3.Close{ObjectType: 'P', Name: checkName}, closed), g.send(&pgproto3.Close{ObjectType: 'S', Name: checkName}, closed),
		g.send(&pgproto3.Parse{Name: checkName, Query: checkSQL}, parsed),
		g.send(&pgproto3.Bind{DestinationPortal: checkName, PreparedStatement: checkName}, bound),
		g.send(&pgproto3.Execute{Portal: checkName}, completed))
}

func (g *commitGuard) send(request pgproto3.FrontendMessage, hidden byte) error {
	message, err := request.Encode(nil)
	if err != nil {
		return err
	}
	return g.write(message, hidden)
}

func (g *commitGuard) write(message []byte, hidden byte) error {
	if err := g.awaited.add(message[0], hidden); err != nil {
		return err
	}
	_, err := g.server.Write(message)
	return err
}
