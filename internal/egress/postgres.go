package egress

import (
	"context"
	"crypto/rand"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"net/url"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/internal/outcome"
	"github.com/countersign/countersign/internal/secret"
)

//go:embed rights.sql
var rightsQuery string

// errCanWrite marks a refusal, as against a database that is down.
var errCanWrite = errors.New("the service is read-only")

// signIn connects to a database with the service's credential. Unless the service is writable, its role must be unable to write.
func (p *Proxy) signIn(ctx context.Context, s *Service, parameters map[string]string) (*pgconn.PgConn, *secret.Set, error) {
	password, masks, err := s.credential()
	secure, tlsErr := s.tlsConfig()
	if err := errors.Join(err, tlsErr); err != nil {
		return nil, nil, err
	}
	mode := s.url.Query().Get("sslmode")
	if literal, _ := netip.ParseAddr(s.to.Host); mode == "" && s.CAFile == "" && (literal.IsLoopback() || p.Policy.Hosts[s.to.Host].IsLoopback()) {
		mode = "prefer"
	} else if mode == "" {
		mode = "verify-full"
	}
	config, err := pgconn.ParseConfig((&url.URL{Scheme: "postgres", User: s.url.User, Host: s.to.String(), Path: s.url.Path, RawQuery: "sslmode=" + mode}).String())
	if err != nil {
		return nil, nil, err
	} else if config.TLSConfig != nil {
		config.TLSConfig.RootCAs = secure.RootCAs
	}
	config.Password, config.ConnectTimeout, config.RuntimeParams = password, dialTimeout, map[string]string{"application_name": "countersign"}
	for name, value := range parameters {
		if name = strings.ToLower(name); name != "user" && name != "database" && name != "replication" {
			config.RuntimeParams[name] = value
		}
	}
	if !s.Writable {
		config.RuntimeParams["default_transaction_read_only"] = "on"
	}
	config.LookupFunc = func(context.Context, string) ([]string, error) { return []string{s.to.Host}, nil }
	var checked net.Addr
	config.DialFunc = func(ctx context.Context, network, _ string) (net.Conn, error) {
		if checked != nil { // as for a cancellation, which comes after the block's end
			return new(net.Dialer).DialContext(ctx, network, checked.String())
		}
		conn, err := p.dial(ctx, s.to)
		if err == nil {
			checked = conn.RemoteAddr()
		}
		return conn, err
	}
	conn, err := pgconn.ConnectConfig(ctx, config)
	if err != nil {
		return nil, nil, errors.New(masks.String(err.Error()))
	}
	// With this, PostgreSQL 14 and later end even a statement that ignores its cancellation.
	_, _ = conn.Exec(ctx, "SET client_connection_check_interval = 1000").ReadAll()
	if s.Writable {
		return conn, masks, nil
	}
	results, err := conn.Exec(ctx, rightsQuery).ReadAll()
	if err == nil && len(results[len(results)-1].Rows) > 0 {
		err = fmt.Errorf("%w, and its role %s %.200s: an operator must take that right away, or set writable = true", errCanWrite, s.url.User.Username(), results[len(results)-1].Rows[0][0])
	}
	if err != nil {
		_ = conn.Close(ctx)
		return nil, nil, err
	}
	return conn, masks, nil
}

// servePostgres serves a connection to the databases at one destination. The block gives no password.
func (p *Proxy) servePostgres(ctx context.Context, from io.Reader, to io.Writer, services []*Service) {
	client := pgproto3.NewBackend(from, to)
	startup := p.awaitStartup(ctx, client, to)
	if startup == nil {
		return
	}
	s := services[0]
	for _, other := range services {
		if other.url.User.Username() == startup.Parameters["user"] && other.database() == startup.Parameters["database"] {
			s = other
		}
	}
	var conn *pgconn.PgConn
	var masks *secret.Set
	var server *pgconn.HijackedConn
	err := fmt.Errorf("it has only the database %s: connect with the URL in %s", s.database(), s.Describe().Variable)
	if startup.Parameters["database"] == s.database() {
		conn, masks, err = p.signIn(ctx, s, startup.Parameters)
	}
	if err == nil {
		if err = conn.SyncConn(ctx); err == nil {
			server, err = conn.Hijack()
		}
	}
	if err != nil {
		p.failConnection(s, to, "CONNECT", err)
		return
	}
	key := rand.Text()[:4]
	p.cancels.Store(key, conn)
	defer p.cancels.Delete(key)
	client.Send(&pgproto3.AuthenticationOk{})
	for name, value := range server.ParameterStatuses {
		client.Send(&pgproto3.ParameterStatus{Name: name, Value: masks.String(value)})
	}
	client.Send(&pgproto3.BackendKeyData{ProcessID: server.PID, SecretKey: []byte(key)})
	client.Send(&pgproto3.ReadyForQuery{TxStatus: server.TxStatus})
	_ = client.Flush() // if the block has gone, the relay finds that out

	r := &relay{log: p.Log, service: s}
	defer context.AfterFunc(ctx, func() { server.Conn.Close() })()
	refused := make(chan error, 1)
	go func() {
		refused <- r.requests(from, server.Conn)
		server.Conn.Close()
	}()
	r.replies(server.Conn, to, masks)
	server.Conn.Close()
	if r.awaited.any() {
		p.Log.addStatement(outcome.Call{Service: s.Name, Verb: "CANCELLED"})
		cancelQuery(ctx, conn)
	}
	if len(refused) > 0 {
		if err := <-refused; errors.Is(err, errCanWrite) {
			p.failConnection(s, to, "STATEMENT", err)
		}
	}
}

func cancelQuery(ctx context.Context, conn *pgconn.PgConn) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 3*time.Second)
	defer cancel()
	_ = conn.CancelRequest(ctx) // failing that, the server finds the connection closed
}

func (p *Proxy) failConnection(s *Service, to io.Writer, verb string, why error) {
	if errors.Is(why, errCanWrite) {
		p.Log.addStatement(outcome.Call{Service: s.Name, Verb: verb, Refused: display.Cut(why.Error(), 300)})
	}
	message, _ := (&pgproto3.ErrorResponse{Severity: "FATAL", Code: "08004", Message: "countersign: the service " + s.Name + ": " + why.Error()}).Encode(nil)
	_, _ = to.Write(message)
}

// awaitStartup declines encryption, which loopback does not need. It returns nil if the connection is not for a session.
func (p *Proxy) awaitStartup(ctx context.Context, client *pgproto3.Backend, to io.Writer) *pgproto3.StartupMessage {
	for {
		message, err := client.ReceiveStartupMessage()
		if err != nil {
			return nil
		}
		switch message := message.(type) {
		case *pgproto3.StartupMessage:
			return message
		case *pgproto3.CancelRequest:
			if conn, found := p.cancels.Load(string(message.SecretKey)); found {
				cancelQuery(ctx, conn.(*pgconn.PgConn))
			}
			return nil
		}
		_, _ = io.WriteString(to, "N")
	}
}
