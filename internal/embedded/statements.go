package embedded

import (
	"context"
	"database/sql/driver"
	"errors"
	"strings"
	_ "unsafe" // for go:linkname

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

// Temporal has SQLite compile each statement every time that it runs, which is a ninth of the server's work,
// and done while every other workflow waits for the one connection. It opens its driver by a fixed name
// that cannot be registered twice, so the driver is wrapped where it stands. Go promises to keep this variable.
//
//go:linkname drivers database/sql.drivers
var drivers map[string]driver.Driver

func init() { drivers["sqlite"] = keepingDriver{drivers["sqlite"]} }

// keepStatements is the pragma, unknown to SQLite, by which a connection asks to be wrapped.
const keepStatements = "keep_statements"

type keepingDriver struct{ driver.Driver }

func (d keepingDriver) Open(name string) (driver.Conn, error) {
	conn, err := d.Driver.Open(name)
	if _, options, _ := strings.Cut(name, "?"); err != nil || !strings.Contains(options, keepStatements) {
		return conn, err
	}
	idle, err := simplelru.NewLRU[string, statement](128, nil)
	return &keepingConn{conn.(sqliteConn), idle}, err
}

type sqliteConn interface {
	driver.Conn
	driver.ConnBeginTx
	driver.SessionResetter
	driver.Validator
}

type statement interface {
	driver.Stmt
	driver.StmtExecContext
	driver.StmtQueryContext
}

// keepingConn keeps the statements that it ran last. Package sql never calls it twice at once.
// A statement that has begun is not interrupted, which would take a goroutine for each.
type keepingConn struct {
	sqliteConn
	idle *simplelru.LRU[string, statement]
}

// take returns a statement for the caller's sole use.
func (c *keepingConn) take(query string) (statement, error) {
	if s, ok := c.idle.Peek(query); ok {
		c.idle.Remove(query)
		return s, nil
	}
	s, err := c.Prepare(query)
	if err != nil {
		return nil, err
	}
	return s.(statement), nil
}

func (c *keepingConn) giveBack(query string, s statement) {
	if c.idle.Contains(query) {
		s.Close()
		return
	}
	if _, oldest, _ := c.idle.GetOldest(); c.idle.Add(query, s) {
		oldest.Close()
	}
}

func (c *keepingConn) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	s, err := c.take(query)
	if err != nil {
		return nil, err
	}
	defer c.giveBack(query, s)
	return s.ExecContext(context.WithoutCancel(ctx), args)
}

func (c *keepingConn) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	s, err := c.take(query)
	if err != nil {
		return nil, err
	}
	rows, err := s.QueryContext(context.WithoutCancel(ctx), args)
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return keptRows{rows, func() { c.giveBack(query, s) }}, nil
}

func (c *keepingConn) Close() error {
	for _, s := range c.idle.Values() {
		s.Close()
	}
	return c.sqliteConn.Close()
}

type keptRows struct {
	driver.Rows
	closed func()
}

func (r keptRows) Close() error {
	defer r.closed()
	return r.Rows.Close()
}
