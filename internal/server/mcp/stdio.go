package mcp

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// ServeStdio serves one client, until its input ends.
func (s *Server) ServeStdio(ctx context.Context, in io.Reader, out io.Writer) error {
	requests, forward := io.Pipe()
	answers := &sharedWriter{out: out}
	go func() {
		forward.CloseWithError(refuseLargeRequests(bufio.NewReaderSize(in, maxRequest), forward, answers))
	}()
	return s.protocol.Run(ctx, &mcp.IOTransport{Reader: requests, Writer: answers})
}

// sharedWriter keeps each write whole.
type sharedWriter struct {
	mu  sync.Mutex
	out io.Writer
}

func (w *sharedWriter) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.out.Write(p)
}

func (*sharedWriter) Close() error { return nil }

// A request's ID comes before its parameters, or after them.
var (
	idAtStart = regexp.MustCompile(`^\s*\{[^{]*"id"\s*:\s*(-?\d+|"[^"\\]*")`)
	idAtEnd   = regexp.MustCompile(`"id"\s*:\s*(-?\d+|"[^"\\]*")[^{}]*\}\s*$`)
)

// refuseLargeRequests forwards each line that fits the reader's buffer. It answers any other with an error, where the
// SDK would end the connection.
func refuseLargeRequests(in *bufio.Reader, forward, answers io.Writer) error {
	const edge = 1 << 10
	for {
		line, err := in.ReadSlice('\n')
		if !errors.Is(err, bufio.ErrBufferFull) {
			if _, writeErr := forward.Write(line); err != nil || writeErr != nil {
				return cmp.Or(writeErr, err)
			}
			continue
		}
		start, end := bytes.Clone(line[:edge]), bytes.Clone(line[len(line)-edge:])
		for errors.Is(err, bufio.ErrBufferFull) {
			line, err = in.ReadSlice('\n')
			end = append(end, line[max(len(line)-edge, 0):]...)
			end = end[len(end)-edge:]
		}
		id := []byte("null")
		if match := idAtStart.FindSubmatch(start); match != nil {
			id = match[1]
		} else if match := idAtEnd.FindSubmatch(end); match != nil {
			id = match[1]
		}
		if _, err := fmt.Fprintf(answers, `{"jsonrpc":"2.0","id":%s,"error":{"code":-32600,"message":%q}}`+"\n", id, tooLarge); err != nil {
			return err
		}
	}
}
