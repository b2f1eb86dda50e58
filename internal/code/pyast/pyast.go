// Package pyast gets Python's own syntax trees, from a process that only parses.
package pyast

import (
	"context"
	"crypto/sha256"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"sync"
	"time"
)

//go:embed parse.py
var script string

// Node is a node of Python's ast module. A constant's Type is its Python type, such as "str". A plain field, such as a
// Name's id, is a child with only Text.
type Node struct {
	// Field is the one that it fills in its parent.
	Field    string  `json:"f"`
	Type     string  `json:"t"`
	Line     int     `json:"l"`
	Text     string  `json:"s"`
	Children []*Node `json:"c"`
}

// Child returns the node in a field, or nil. Like All and Get, it may be called on nil.
func (n *Node) Child(field string) *Node {
	for i := 0; n != nil && i < len(n.Children); i++ {
		if n.Children[i].Field == field {
			return n.Children[i]
		}
	}
	return nil
}

// All returns the nodes in a field that is a list.
func (n *Node) All(field string) (all []*Node) {
	for i := 0; n != nil && i < len(n.Children); i++ {
		if n.Children[i].Field == field {
			all = append(all, n.Children[i])
		}
	}
	return all
}

// Get returns the text in a field.
func (n *Node) Get(field string) string {
	if child := n.Child(field); child != nil {
		return child.Text
	}
	return ""
}

// Parsed is a program's tree, or why Python would refuse it, or both. It has neither if it is nested too deeply.
type Parsed struct {
	Tree  *Node `json:"tree"`
	Error *struct {
		Message string `json:"message"`
		Line    int    `json:"line"`
	} `json:"error"`
}

// Start starts Python with the given arguments, and returns its standard input and output. Closing those ends it.
type Start func(ctx context.Context, args []string) (io.ReadWriteCloser, error)

const (
	// parseTimeout includes the start of the process.
	parseTimeout = 15 * time.Second
	maxAnswer    = 32 << 20
	// cachedSource is how many bytes of source have their trees kept.
	cachedSource = 1 << 20
)

// Parser keeps one process, which it starts when that is needed. It is safe for concurrent use.
type Parser struct {
	start Start

	mu      sync.Mutex
	process io.ReadWriteCloser
	cache   map[[sha256.Size]byte]Parsed
	cached  int
}

// New returns a parser.
func New(start Start) *Parser {
	return &Parser{start: start, cache: map[[sha256.Size]byte]Parsed{}}
}

// Parse parses a program, unless it has lately parsed the same one. The caller must not change the tree.
func (p *Parser) Parse(ctx context.Context, source string) (Parsed, error) {
	hash := sha256.Sum256([]byte(source))
	p.mu.Lock()
	defer p.mu.Unlock()
	parsed, found := p.cache[hash]
	if found {
		return parsed, nil
	} else if err := p.ask(ctx, map[string]string{"source": source}, &parsed); err != nil {
		return Parsed{}, err
	}
	if p.cached += len(source) + 100; p.cached > cachedSource {
		clear(p.cache)
		p.cached = len(source)
	}
	p.cache[hash] = parsed
	return parsed, nil
}

// Missing returns those of some top-level modules that this Python cannot find. It imports none.
func (p *Parser) Missing(ctx context.Context, modules []string) (missing []string, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	err = p.ask(ctx, map[string][]string{"modules": modules}, &missing)
	return missing, err
}

func (p *Parser) ask(ctx context.Context, request, answer any) (err error) {
	// The caller's hurry must not end a process that the next caller needs.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), parseTimeout)
	defer cancel()
	wasRunning := p.process != nil
	if !wasRunning {
		// -I and -S keep out all code but Python's own.
		if p.process, err = p.start(ctx, []string{"-I", "-S", "-c", script}); err != nil {
			p.process = nil
			return fmt.Errorf("start Python's parser: %w", err)
		}
	}
	process := p.process
	stop := context.AfterFunc(ctx, func() { process.Close() })
	if err = json.NewEncoder(process).Encode(request); err == nil {
		err = json.NewDecoder(io.LimitReader(process, maxAnswer)).Decode(answer)
	}
	if stop() && err == nil {
		return nil
	}
	process.Close()
	if p.process = nil; wasRunning && ctx.Err() == nil { // it may have ended while it was idle
		return p.ask(ctx, request, answer)
	}
	return errors.New("the process that parses Python gave no answer")
}

// Close ends the process. A later Parse starts another.
func (p *Parser) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.process != nil {
		p.process.Close()
		p.process = nil
	}
}

// OnHost starts one of this machine's Pythons, with no environment.
func OnHost(python string) Start {
	return func(_ context.Context, args []string) (io.ReadWriteCloser, error) {
		cmd := exec.Command(python, args...) //nolint:noctx // it outlives the call
		cmd.Env = []string{}
		in, inErr := cmd.StdinPipe()
		out, outErr := cmd.StdoutPipe()
		if err := errors.Join(inErr, outErr); err != nil {
			return nil, err
		}
		return &child{Reader: out, Writer: in, cmd: cmd}, cmd.Start()
	}
}

type child struct {
	io.Reader
	io.Writer
	cmd  *exec.Cmd
	once sync.Once
}

func (c *child) Close() error {
	c.once.Do(func() { _, _ = c.cmd.Process.Kill(), c.cmd.Wait() })
	return nil
}
