package azuretest

import (
	"bufio"
	"crypto/rand"
	_ "embed"
	"encoding/json"
	"errors"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"
)

//go:embed kernel.py
var kernelSource string

// python is the interpreter itself, since a version manager's shim needs the environment that sessions lack.
var python = sync.OnceValues(func() (string, error) {
	path, err := exec.Command("python3", "-c", "import sys; print(sys.executable)").Output()
	return strings.TrimSpace(string(path)), err
})

// session is a folder, with data/ in place of /mnt/data, and an interpreter.
type session struct {
	root, guid string
	created    time.Time
	results    sync.Map

	// execMu makes executions wait for each other, as a kernel does.
	execMu sync.Mutex

	mu     sync.Mutex
	kernel *kernel
	gone   bool
}

type kernel struct {
	cmd               *exec.Cmd
	requests, replies *os.File
}

type runResult struct {
	Status, Stdout, Stderr string
	Value                  any
}

// session finds the request's session. If it returns nil, it has answered the request.
func (c *call) session(allocate bool) (s *session) {
	var err error
	c.locked(func() {
		s = c.sessions[c.identifier]
		if s == nil && allocate && c.PoolFull == 0 {
			s = &session{guid: rand.Text(), created: time.Now()}
			s.root = filepath.Join(c.dir, s.guid)
			err = errors.Join(os.MkdirAll(s.root+"/data", 0o700), os.Mkdir(s.root+"/tmp", 0o700))
			c.sessions[c.identifier] = s
			c.counts.Allocated++
		}
	})
	switch {
	case err != nil:
		c.refuse(http.StatusInternalServerError, "InternalError", err.Error())
		return nil
	case s == nil && allocate:
		c.refuse(c.PoolFull, "SessionsCountExceedsLimit", "the pool is full")
	case s == nil:
		c.refuseMissing()
	}
	return s
}

func (s *session) boot() (*kernel, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.gone {
		return nil, errors.New("the session was deleted")
	}
	if s.kernel != nil {
		return s.kernel, nil
	}
	path, err := python()
	theirRequests, requests, err1 := os.Pipe()
	replies, theirReplies, err2 := os.Pipe()
	defer theirRequests.Close()
	defer theirReplies.Close()
	cmd := exec.Command(path, "-c", kernelSource)
	cmd.Dir, cmd.ExtraFiles = s.root, []*os.File{theirRequests, theirReplies}
	cmd.Env = []string{"PATH=/usr/local/bin:/usr/bin:/bin", "LANG=C.UTF-8", "HOME=" + s.root, "TMPDIR=" + s.root + "/tmp"}
	if err = errors.Join(err, err1, err2, cmd.Start()); err != nil {
		requests.Close()
		replies.Close()
		return nil, err
	}
	s.kernel = &kernel{cmd, requests, replies}
	return s.kernel, nil
}

func (s *session) stopKernel() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if k := s.kernel; k != nil {
		_ = k.cmd.Process.Kill()
		_ = k.cmd.Wait()
		k.requests.Close()
		k.replies.Close()
		s.kernel = nil
	}
}

// run executes code, with the session's own folders in place of the two that the backend names. The caller holds execMu.
func (s *session) run(code string, limit time.Duration) (r runResult) {
	k, err := s.boot()
	if err != nil {
		return runResult{Status: "Failed", Stderr: Aborted + ": " + err.Error()}
	}
	_ = k.replies.SetReadDeadline(time.Now().Add(limit))
	_ = json.NewEncoder(k.requests).Encode(strings.NewReplacer("/mnt/data", s.root+"/data", "/tmp/.countersign", s.root+"/tmp/.countersign").Replace(code))
	line, err := bufio.NewReader(k.replies).ReadBytes('\n')
	if err == nil && json.Unmarshal(line, &r) == nil {
		return r
	}
	s.stopKernel()
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return runResult{Status: "Failed", Stderr: TimedOut}
	}
	return runResult{Status: "Failed", Stderr: KernelRestarted}
}

// RestartKernels ends every session's interpreter, and keeps its files.
func (s *Server) RestartKernels() {
	s.locked(func() {
		for _, session := range s.sessions {
			session.stopKernel()
		}
	})
}

func (s *Server) destroy(identifier string) {
	var old *session
	s.locked(func() {
		old = s.sessions[identifier]
		delete(s.sessions, identifier)
	})
	if old == nil {
		return
	}
	old.mu.Lock()
	old.gone = true
	old.mu.Unlock()
	old.stopKernel()
	for range 500 {
		if !old.killProcesses() {
			break
		}
		time.Sleep(10 * time.Millisecond)
	}
	_ = os.RemoveAll(old.root)
}

// killProcesses kills what the session started, known by the home folder that it inherited, and reports whether there was any.
func (s *session) killProcesses() (found bool) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		if env, _ := os.ReadFile("/proc/" + entry.Name() + "/environ"); strings.Contains(string(env), "HOME="+s.root+"\x00") {
			if process, err := os.FindProcess(pid); err == nil {
				found = process.Kill() == nil || found
				_ = process.Release()
			}
		}
	}
	return found
}
