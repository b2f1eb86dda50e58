//go:build linux

package agent

import (
	"bufio"
	"cmp"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/countersign/countersign/internal/guest/protocol"
	"github.com/countersign/countersign/internal/tree"
)

// scanFiles answers OpScan. The answer is a handle on the changes, or no handle if there are none.
func (g *guest) scanFiles(request protocol.Scan) (any, error) {
	g.indexMu.Lock()
	defer g.indexMu.Unlock()
	kept := g.keptIndexes()
	for _, x := range kept {
		err := x.hashAll(g.disk.largest())
		if x.current = x.current && g.procs.inContainer; err != nil {
			return nil, errors.New(err.Error()) // wrapping could tell the worker that a file it asked for is missing
		}
	}
	changes := tree.Changes{Token: rand.Text(), Whole: request.Since == "" || request.Since != g.lastScan}
	// A lock file that came and went, as git's does, is not worth a checkpoint before the block's result. The next scan reports it.
	if g.ranSinceScan.Swap(false) && !changes.Whole && !slices.ContainsFunc(kept, (*index).changedBeyondFolderTimes) {
		return protocol.Handle{}, nil
	}
	for _, x := range kept {
		x.report(&changes)
	}
	if !changes.Whole && len(changes.Changed)+len(changes.Removed)+len(changes.LeftOut) == 0 {
		return protocol.Handle{}, nil
	}
	g.lastScan = changes.Token
	return g.produce(func(w io.Writer) error { return json.NewEncoder(w).Encode(changes) })
}

// keptIndexes returns the folders that checkpoints hold. A shared workspace is on the host already.
func (g *guest) keptIndexes() []*index {
	if g.setup.Shared {
		return g.indexes[1:]
	}
	return g.indexes
}

// indexOf returns the folder that a name starts with, and the rest of the name.
func (g *guest) indexOf(name tree.Name) (*index, string, error) {
	for _, x := range g.indexes {
		if rest, ok := strings.CutPrefix(string(name), x.prefix); ok {
			return x, rest, nil
		}
	}
	return nil, "", fmt.Errorf("%.300q is in no folder that is kept", name)
}

// packFiles answers OpPack with a handle on the files' contents, one after another.
func (g *guest) packFiles(names []tree.Name) (any, error) {
	return g.produce(func(w io.Writer) error {
		for _, name := range names {
			x, inside, err := g.indexOf(name)
			if err != nil {
				return err
			}
			g.indexMu.Lock()
			f, err := x.open(inside)
			var size int64
			if n := x.nodes[inside]; n != nil {
				size = n.Size
			}
			g.indexMu.Unlock()
			if err != nil {
				return err
			}
			_, err = io.CopyN(w, f, size)
			if f.Close(); err != nil {
				return err
			}
		}
		return nil
	})
}

// produced is a handle on what a function writes.
type produced struct{ *io.PipeReader }

// Read fills its buffer, since each call is a round trip.
func (p produced) Read(buffer []byte) (int, error) {
	n, err := io.ReadFull(p.PipeReader, buffer)
	if errors.Is(err, io.ErrUnexpectedEOF) {
		err = nil
	}
	return n, err
}

func (produced) Write([]byte) (int, error) { return 0, errors.ErrUnsupported }
func (produced) finish() error             { return nil }

func (g *guest) produce(write func(io.Writer) error) (any, error) {
	r, w := io.Pipe()
	go func() { w.CloseWithError(write(w)) }()
	id, err := g.handles.add(produced{r})
	return protocol.Handle{ID: id}, err
}

// unpacking is a handle that takes a tar archive.
type unpacking struct {
	*io.PipeWriter
	done chan error
}

func (unpacking) Read([]byte) (int, error) { return 0, errors.ErrUnsupported }

func (u unpacking) finish() error {
	u.PipeWriter.Close()
	return <-u.done
}

func (u unpacking) Close() error { return u.CloseWithError(errors.New("the transfer was interrupted")) }

// unpackFiles answers OpUnpack.
func (g *guest) unpackFiles(request protocol.Unpack) (any, error) {
	r, w := io.Pipe()
	done := make(chan error, 1)
	go func() {
		err := g.unpack(bufio.NewReaderSize(r, 64<<10), request)
		done <- err
		if err == nil {
			_, _ = io.Copy(io.Discard, r) // an archive may be padded
		}
		r.CloseWithError(err)
		g.prestart()
	}()
	id, err := g.handles.add(unpacking{w, done})
	return protocol.Handle{ID: id}, err
}

func (g *guest) unpack(archive io.Reader, request protocol.Unpack) (err error) {
	// A prestarted process has already listed the folders, and would not see the new files.
	g.startMu.Lock()
	defer g.startMu.Unlock()
	g.dropPrestarted()
	defer g.mayHaveChanged()
	placers := map[*index]*tree.Placer{}
	hashes, linked := map[*index]map[string]string{}, map[*index]bool{}
	for _, x := range g.indexes {
		placers[x], hashes[x] = &tree.Placer{Root: x.root, Exact: request.Exact}, map[string]string{}
		if request.Replace && slices.Contains(g.keptIndexes(), x) {
			err = cmp.Or(err, empty(x.root))
		}
	}
	for _, name := range request.Remove {
		x, inside, err := g.indexOf(name)
		if err == nil {
			err = x.root.RemoveAll(inside)
		}
		if err != nil {
			return err
		}
	}
	err = cmp.Or(err, tree.Read(archive, func(entry tree.Entry, contents io.Reader) error {
		x, inside, err := g.indexOf(entry.Name)
		if err != nil {
			return err
		}
		entry.Name, hashes[x][inside] = tree.Name(inside), entry.SHA256
		entry.SameAs = tree.Name(strings.TrimPrefix(string(entry.SameAs), x.prefix))
		linked[x] = linked[x] || entry.SameAs != ""
		if err := g.disk.admitFile(x.root, inside, entry.Size, request.Exact); err != nil {
			return err
		} else if err := placers[x].Place(entry, contents); err != nil {
			refusal := toProtocolError(err)
			refusal.Message = fmt.Sprintf("%.300q: %s", inside, refusal.Message)
			return refusal
		}
		return nil
	}))
	for _, placer := range placers {
		err = cmp.Or(err, placer.Finish())
	}
	if request.Exact && err == nil {
		g.indexMu.Lock()
		defer g.indexMu.Unlock()
		for _, x := range g.keptIndexes() {
			x.changed["."] = x.changed["."] || linked[x]
			x.assumeHashes(hashes[x])
		}
	}
	return err
}

// assumeUploaded answers OpAssume.
func (g *guest) assumeUploaded(files []tree.Entry) (any, error) {
	hashes := map[string]string{}
	for _, f := range files {
		hashes[string(f.Name)] = f.SHA256
	}
	g.indexMu.Lock()
	defer g.indexMu.Unlock()
	g.indexes[0].assumeHashes(hashes)
	return nil, nil
}

// empty removes all that a folder holds.
func empty(root *os.Root) error {
	grantOwnerAccess(root)
	entries, err := os.ReadDir(root.Name())
	for _, entry := range entries {
		err = cmp.Or(err, root.RemoveAll(entry.Name()))
	}
	return err
}
