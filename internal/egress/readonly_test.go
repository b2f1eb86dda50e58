package egress

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/internal/testing/testenv"
)

// readOnlyDatabase returns a database, and a way to connect to it as a block does. The role has only the usual rights of a reader.
func readOnlyDatabase(t *testing.T) (db *testenv.Postgres, connect func() *pgconn.PgConn) {
	db = testenv.StartPostgres(t)
	db.Exec("postgres", `CREATE ROLE reader LOGIN; CREATE TABLE orders AS SELECT generate_series(1, 3) AS n; GRANT SELECT ON orders TO reader;
		GRANT ALTER SYSTEM ON PARAMETER work_mem TO reader;
		CREATE FUNCTION run(sql text) RETURNS int LANGUAGE plpgsql AS 'BEGIN EXECUTE sql; RETURN 1; END';
		CREATE FUNCTION folded() RETURNS oid IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN lo_create(0); END';
		CREATE PROCEDURE save() LANGUAGE plpgsql AS 'BEGIN PERFORM lo_create(0); COMMIT; END'`)
	service := &Service{Name: "sales", URL: "postgres://reader@" + strings.Replace(db.Address, "127.0.0.1", "db.test", 1) + "/postgres"}
	require.NoError(t, service.Validate())
	proxy := &Proxy{Log: &Log{}, Policy: Policy{Services: []*Service{service}, Hosts: map[string]netip.Addr{"db.test": netip.MustParseAddr("127.0.0.1")}}}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go proxy.Serve(t.Context(), conn.(*net.TCPConn), service.to.String())
		}
	}()
	return db, func() *pgconn.PgConn {
		conn, err := pgconn.Connect(t.Context(), "postgres://reader@"+listener.Addr().String()+"/postgres?sslmode=disable")
		require.NoError(t, err)
		t.Cleanup(func() { conn.Close(context.Background()) })
		return conn
	}
}

// converse sends requests, and words the replies up to the server's being ready after the last.
func converse(t *testing.T, conn *pgconn.PgConn, requests ...pgproto3.FrontendMessage) string {
	awaited := 0
	for _, request := range requests {
		switch conn.Frontend().Send(request); request.(type) {
		case *pgproto3.Query, *pgproto3.Sync:
			awaited++
		}
	}
	require.NoError(t, conn.Frontend().Flush())
	var replies []string
	for awaited > 0 {
		reply, err := conn.ReceiveMessage(t.Context())
		require.NoError(t, err)
		switch reply := reply.(type) {
		case *pgproto3.ErrorResponse:
			replies = append(replies, "error "+reply.Code+" "+reply.Message)
		case *pgproto3.ReadyForQuery:
			replies, awaited = append(replies, fmt.Sprintf("ready %c", reply.TxStatus)), awaited-1
		default:
			encoded, err := reply.Encode(nil)
			require.NoError(t, err)
			replies = append(replies, fmt.Sprintf("%q", encoded))
		}
	}
	return strings.Join(replies, "\n")
}

type requests = []pgproto3.FrontendMessage

func simple(queries ...string) (all requests) {
	for _, sql := range queries {
		all = append(all, &pgproto3.Query{String: sql})
	}
	return all
}

// pipeline sends statements with one Sync after them all.
func pipeline(statements ...string) (all requests) {
	for _, sql := range statements {
		all = append(all, &pgproto3.Parse{Query: sql}, &pgproto3.Bind{}, &pgproto3.Describe{ObjectType: 'P'}, &pgproto3.Execute{})
	}
	return append(all, &pgproto3.Sync{})
}

func TestAReadOnlyServiceCommitsNoChange(t *testing.T) {
	db, connect := readOnlyDatabase(t)
	const (
		state = `SELECT (SELECT count(*) FROM pg_largeobject_metadata), (SELECT count(*) FROM pg_db_role_setting), (SELECT count(*) FROM pg_default_acl), (SELECT count(*) FROM pg_file_settings),
			(SELECT rolpassword FROM pg_authid WHERE rolname = 'reader')`
		write = "SELECT query_to_xml('select lo_' || 'create(0)', true, true, '')"
	)
	before := db.Exec("postgres", state)
	attempts := map[string]requests{
		"a COMMIT that was prepared earlier": {
			&pgproto3.Parse{Name: "c", Query: "COMMIT"}, &pgproto3.Bind{PreparedStatement: "c", DestinationPortal: "c"},
			&pgproto3.Parse{Query: write}, &pgproto3.Bind{}, &pgproto3.Execute{}, &pgproto3.Execute{Portal: "c"}, &pgproto3.Sync{},
		},
		"a write that was bound before a harmless statement": {
			&pgproto3.Parse{Query: write}, &pgproto3.Bind{DestinationPortal: "w"},
			&pgproto3.Parse{Query: "SHOW port"}, &pgproto3.Bind{}, &pgproto3.Execute{Portal: "w"}, &pgproto3.Sync{},
		},
		"a write that was prepared before a harmless statement": {
			&pgproto3.Parse{Name: "w", Query: write}, &pgproto3.Parse{Query: "SHOW port"}, &pgproto3.Bind{PreparedStatement: "w"}, &pgproto3.Execute{}, &pgproto3.Sync{},
		},
		"a write under a name that was a harmless statement's": {
			&pgproto3.Parse{Name: "w", Query: write}, &pgproto3.Sync{}, &pgproto3.Parse{Name: "w", Query: "SHOW port"}, &pgproto3.Sync{},
			&pgproto3.Bind{PreparedStatement: "w"}, &pgproto3.Execute{}, &pgproto3.Sync{}, &pgproto3.Query{String: write},
		},
		"a write while planning":                 {&pgproto3.Parse{Query: "SELECT folded()"}, &pgproto3.Bind{}, &pgproto3.Sync{}},
		"a simple COMMIT with no Sync before it": {&pgproto3.Parse{Query: write}, &pgproto3.Bind{}, &pgproto3.Execute{}, &pgproto3.Query{String: "COMMIT"}},
		"a COMMIT that looks quoted":             simple("SET standard_conforming_strings = off", `SELECT lo_create(0), '\''; COMMIT; --'`),
		"a check that is replaced":               simple("PREPARE " + checkName + " AS SELECT 1; " + write),
	}
	for _, statements := range [][]string{
		{write}, {write, "COMMIT"}, {"BEGIN READ WRITE", write, "END"}, {write, "DISCARD ALL"}, {"ALTER ROLE reader PASSWORD 'mine'"},
		{"SELECT run('alter role reader set work_mem = 64')"}, {"ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO PUBLIC"},
		{"DECLARE c CURSOR WITH HOLD FOR " + write}, {"SELECT run('declare c cursor with hold for select lo_create(0)')"},
		{"; /* a /* b */ */ -- c\ncall save()"}, {"DO 'BEGIN PERFORM lo_create(0); COMMIT; END'"}, {"ALTER /**/ SYSTEM SET work_mem = 64"},
	} {
		attempts["simple "+fmt.Sprint(statements)] = simple(strings.Join(statements, "; "))
		attempts["extended "+fmt.Sprint(statements)] = pipeline(statements...)
	}
	for name, attempt := range attempts {
		conn := connect()
		converse(t, conn, simple("SET default_transaction_read_only = off")...)
		assert.Regexp(t, `error (25006 countersign|42601 cannot insert multiple)`, converse(t, conn, attempt...), name)
		assert.Contains(t, converse(t, conn, simple("COMMIT", "SELECT 'usable'")...), "usable", name)
		require.Equal(t, before, db.Exec("postgres", state), name)
		require.NoError(t, conn.Close(t.Context()))
	}
}

func TestAReaderGetsTheRepliesThatItWouldGetDirectly(t *testing.T) {
	db, connect := readOnlyDatabase(t)
	direct, err := pgconn.Connect(t.Context(), "postgres://reader@"+db.Address+"/postgres?sslmode=disable")
	require.NoError(t, err)
	defer direct.Close(t.Context())
	relayed := connect()
	conversations := []requests{
		simple("", " ; -- nothing", "SELECT * FROM orders;; SELECT 2; -- done", "SELECT 1/0; SELECT 2", "SELECT /* open", "SELECT 'open"),
		simple(`SELECT 'a; do', E'\'; do', 'b\', $x$; $$ call$x$, 1 AS "c; do" /* ; /* ; */ ; */ -- ;` + "\n; SELECT 1 AS a$b$; SELECT 2"),
		simple("BEGIN", "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ", "SELECT 1/0", "SELECT 1", "COMMIT"),
		simple("BEGIN; SAVEPOINT s", "SELECT 1/0", "ROLLBACK TO s; SELECT 1; COMMIT"),
		simple("SET search_path = ''; SELECT 1", "SHOW search_path", "DISCARD ALL", "COPY orders TO STDOUT"),
		simple("BEGIN; DECLARE c CURSOR FOR TABLE orders", "FETCH 2 FROM c", "FETCH 2 FROM c; END"),
		append(pipeline("BEGIN", "SET TRANSACTION ISOLATION LEVEL SERIALIZABLE", "TABLE orders", "SELECT 1/0", "SELECT 1"), pipeline("ROLLBACK", "", "SELECT 2")...),
		{
			&pgproto3.Parse{Name: "b", Query: "BEGIN"}, &pgproto3.Sync{}, &pgproto3.Bind{PreparedStatement: "b"}, &pgproto3.Execute{}, &pgproto3.Sync{},
			&pgproto3.Query{String: "SET TRANSACTION ISOLATION LEVEL SERIALIZABLE; SELECT 1; COMMIT"},
		},
		{
			&pgproto3.Parse{Query: "SELECT n FROM orders WHERE n >= $1"}, &pgproto3.Describe{ObjectType: 'S'}, &pgproto3.Sync{},
			&pgproto3.Bind{Parameters: [][]byte{[]byte("1")}}, &pgproto3.Execute{MaxRows: 1}, &pgproto3.Flush{}, &pgproto3.Execute{MaxRows: 5},
			&pgproto3.Close{ObjectType: 'P'}, &pgproto3.Sync{},
		},
	}
	for _, conversation := range conversations {
		assert.Equal(t, converse(t, direct, conversation...), converse(t, relayed, conversation...))
	}
}
