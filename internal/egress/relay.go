package egress

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"strings"
	"sync"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/countersign/countersign/internal/outcome"
	"github.com/countersign/countersign/internal/secret"
)

// relay passes on a PostgreSQL session's messages, whole and in bounded memory. Of each it reads only what it must.
type relay struct {
	log     *Log
	service *Service
	awaited awaitedReplies
}

// The kinds of request that get a reply, and the kinds of reply that end one.
const (
	query, functionCall, syncRequest                    = 'Q', 'F', 'S'
	parse, bind, describe, execute, closeRequest        = 'P', 'B', 'D', 'E', 'C'
	parsed, bound, closed, noRows, completed            = '1', '2', '3', 'n', 'C'
	rowDescription, emptyQuery, suspended, ready, fault = 'T', 'I', 's', 'Z', 'E'
)

// awaitedReplies has a byte for each request that the server has yet to answer: ready for one that is answered by that, else
// the kind of reply that the client did not ask for and must not see, or 0.
type awaitedReplies struct {
	mu    sync.Mutex
	kinds []byte
}

// maxAwaited bounds the requests that a client can send ahead.
const maxAwaited = 1 << 20

func (a *awaitedReplies) add(request, hidden byte) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	switch request {
	case query, functionCall, syncRequest:
		a.kinds = append(a.kinds, ready)
	case parse, bind, describe, execute, closeRequest:
		a.kinds = append(a.kinds, hidden)
	}
	if len(a.kinds) > maxAwaited {
		return errors.New("too many requests are unanswered")
	}
	return nil
}

// take notes a reply, and reports whether it is to be hidden.
func (a *awaitedReplies) take(reply byte) (isHidden bool) {
	switch reply {
	case parsed, bound, closed, noRows, completed, rowDescription, emptyQuery, suspended, ready:
	default:
		return false
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if reply == ready { // after an error, the server skips the requests before this one
		_, a.kinds, _ = bytes.Cut(a.kinds, []byte{ready})
	} else if len(a.kinds) > 0 && a.kinds[0] != ready {
		isHidden, a.kinds = a.kinds[0] == reply, a.kinds[1:]
	}
	return isHidden
}

func (a *awaitedReplies) any() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return len(a.kinds) > 0
}

// eachMessage calls pass with the kind and size of each message, which pass must take from the reader with its head.
func eachMessage(in *bufio.Reader, flush func() error, pass func(kind byte, size int) error) error {
	for {
		if in.Buffered() < 5 {
			if err := flush(); err != nil {
				return err
			}
		}
		head, err := in.Peek(5)
		if err != nil {
			return err
		} else if size := 1 + int(binary.BigEndian.Uint32(head[1:])); size < 5 {
			return errors.New("a message is malformed")
		} else if err := pass(head[0], size); err != nil {
			return err
		}
	}
}

func passOn(out io.Writer, in *bufio.Reader, size int) error {
	for size > 0 {
		part, err := in.Peek(min(size, max(in.Buffered(), 1)))
		if err == nil {
			_, err = out.Write(part)
		}
		if err != nil {
			return err
		}
		_, _ = in.Discard(len(part)) // it has been read
		size -= len(part)
	}
	return nil
}

func (r *relay) requests(from io.Reader, server io.Writer) error {
	in, out := bufio.NewReaderSize(from, 64<<10), bufio.NewWriterSize(server, 64<<10)
	guard := &commitGuard{relay: r, server: out, harmless: map[string]string{}}
	return eachMessage(in, out.Flush, func(kind byte, size int) error {
		if !r.service.Writable {
			return guard.pass(in, kind, size)
		}
		if err := r.awaited.add(kind, 0); err != nil {
			return err
		}
		return passOn(out, in, size)
	})
}

func (r *relay) replies(server io.Reader, to io.Writer, masks *secret.Set) {
	masker := &secret.Writer{Set: masks, To: to}
	in, out := bufio.NewReaderSize(server, relayBuffer), bufio.NewWriterSize(masker, relayBuffer)
	flush := func() error { return errors.Join(out.Flush(), masker.Flush()) }
	_ = eachMessage(in, flush, func(kind byte, size int) error { // whichever end has closed, the session is over
		if r.awaited.take(kind) {
			return passOn(io.Discard, in, size)
		}
		if kind == completed || kind == fault {
			message, _ := in.Peek(min(size, 500)) // if it is cut short, passOn says so
			r.log.addStatement(r.describe(kind, string(message[5:])))
		}
		return passOn(out, in, size)
	})
}

// describe returns the record of a statement, from the reply that ended it.
func (r *relay) describe(kind byte, reply string) outcome.Call {
	if kind == completed {
		tag := pgconn.NewCommandTag(strings.TrimSuffix(reply, "\x00"))
		return outcome.Call{Service: r.service.Name, Verb: strings.TrimRight(tag.String(), " 0123456789"), Count: tag.RowsAffected()}
	}
	if r.service.Writable || !strings.Contains(reply, "\x00C"+readOnlyCode+"\x00") {
		return outcome.Call{Service: r.service.Name, Verb: "ERROR"}
	}
	refused := outcome.Call{Service: r.service.Name, Verb: "STATEMENT", Refused: refusedWrite}
	for _, why := range []string{refusedCursor, refusedKind} {
		if strings.Contains(reply, why) {
			refused.Refused = why
		}
	}
	return refused
}
