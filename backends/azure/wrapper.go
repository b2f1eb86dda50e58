package azure

import (
	"compress/zlib"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	"github.com/countersign/countersign/backends"
	"github.com/countersign/countersign/internal/outcome"
	"github.com/countersign/countersign/internal/sandbox/support"
	"github.com/countersign/countersign/internal/tree"
)

const (
	workspaceDir = "/mnt/data"
	// stateDir holds the wrapper, the session's marker, and each block's claim and result.
	stateDir = "/tmp/.countersign"
	// supportDir is made anew for each block.
	supportDir = stateDir + "/support"
	// wrapperVersion is what the wrapper answers to "check". It changes as protocol.Version does.
	wrapperVersion = 2
	// maxReply bounds a reply, before and after it is unpacked.
	maxReply = 16 << 20
)

var (
	//go:embed wrapper/*.py
	wrapperFiles embed.FS
	//go:embed wrapper/boot.py
	boot string
)

// wrapperRequest is one operation for the wrapper.
type wrapperRequest struct {
	Op          string            `json:"op"`
	Sources     map[string][]byte `json:"sources,omitempty"`
	Block       string            `json:"block,omitempty"`
	Code        []byte            `json:"code,omitempty"`
	Timeout     float64           `json:"timeout,omitempty"`
	Env         map[string]string `json:"env,omitempty"`
	Notebook    bool              `json:"notebook"`
	Filename    string            `json:"filename,omitempty"`
	Support     map[string]string `json:"support,omitempty"`
	InWorkspace bool              `json:"in_workspace,omitempty"`
	Staged      string            `json:"staged,omitempty"`
	Size        int64             `json:"size"`
	Names       []tree.Name       `json:"names,omitempty"`
	Skip        int64             `json:"skip"`
	Exact       bool              `json:"exact"`
	MaxOutput   int64             `json:"max_output,omitempty"`
	Stream      int               `json:"stream"`
	tree.Attributes

	// sent is passed to execute.
	sent func()
}

// reply comes from inside the session, where a block could have written it.
type reply struct {
	Failure string           `json:"failure"`
	Outcome *outcome.Outcome `json:"outcome"`
	Files   []outcome.File   `json:"files"`
	Version int              `json:"version"`
	Entries []tree.Entry     `json:"entries"`
	Size    int64            `json:"size"`
	tree.Attributes
}

var failures = map[string]error{
	"lost":        backends.ErrLost,
	"not_started": backends.ErrNotStarted,
	"result_lost": backends.ErrResultLost,
	"no_file":     backends.ErrNoFile,
	"no_space":    backends.ErrNoSpace,
	"refused":     fmt.Errorf("%w: it is not a plain file inside the workspace", backends.ErrRefused),
	"too_large":   fmt.Errorf("%w: %s", backends.ErrRefused, tooLarge),
}

var (
	errGarbled = errors.New("the session's reply is incomplete or garbled")
	replyPiece = regexp.MustCompile(`^ (\d{1,9}) ([0-9a-f]{64}) ([A-Za-z0-9+/=]+)`)
)

func wrapperSources() map[string][]byte {
	sources := map[string][]byte{}
	entries, _ := wrapperFiles.ReadDir("wrapper")
	for _, entry := range entries {
		if entry.Name() != "boot.py" {
			sources[entry.Name()], _ = wrapperFiles.ReadFile("wrapper/" + entry.Name())
		}
	}
	for name, source := range support.Files() {
		sources[name] = []byte(source)
	}
	return sources
}

// program returns the Python code that performs the request. It defines no variable in the kernel.
func (o wrapperRequest) program(nonce string, offset int) string {
	text, _ := json.Marshal(struct {
		wrapperRequest
		Workspace string `json:"workspace"`
		State     string `json:"state"`
		Nonce     string `json:"nonce"`
		Offset    int    `json:"offset"`
		Piece     int    `json:"piece"`
	}{o, workspaceDir, stateDir, nonce, offset, maxStream - 256})
	// Python reads Go's quoting of valid UTF-8.
	return fmt.Sprintf("# countersign: %s\n__import__('builtins').exec(%+q, {'__name__': 'countersign', 'REQUEST': %+q})\n", o.Op, boot+"serve(REQUEST)\n", text)
}

// callWrapper sends a request to the wrapper, exactly once. If the service truncates the reply, the rest is fetched by
// further executions that only read.
func (s *session) callWrapper(ctx context.Context, o wrapperRequest) (reply, error) {
	nonce := rand.Text()
	var packed []byte
	for {
		stdout, err := s.pool.execute(ctx, s.name(), o.program(nonce, len(packed)), o.sent)
		if err != nil && len(packed) > 0 {
			return reply{}, fmt.Errorf("%w: %s", errGarbled, err.Error()) // not errUnsent: the request itself was sent
		}
		if err != nil {
			return reply{}, err
		}
		_, rest, _ := strings.Cut(stdout, nonce)
		match := replyPiece.FindStringSubmatch(rest)
		if match == nil {
			return reply{}, errGarbled
		}
		packed = append(packed, match[3]...)
		total, _ := strconv.Atoi(match[1])
		if total > maxReply {
			return reply{}, errGarbled
		}
		if len(packed) < total {
			o = wrapperRequest{Op: "more"}
			continue
		}
		if fmt.Sprintf("%x", sha256.Sum256(packed)) != match[2] {
			return reply{}, errGarbled
		}
		return unpack(string(packed))
	}
}

func unpack(packed string) (r reply, err error) {
	text, err := zlib.NewReader(base64.NewDecoder(base64.StdEncoding, strings.NewReader(packed)))
	if err != nil || json.NewDecoder(io.LimitReader(text, maxReply)).Decode(&r) != nil {
		return reply{}, errGarbled
	}
	switch known := failures[r.Failure]; {
	case r.Failure == "":
		return r, nil
	case known == nil:
		return reply{}, errGarbled
	default:
		return r, known
	}
}
