//go:build linux

package agent

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"

	"github.com/countersign/countersign/internal/guest/protocol"
	"github.com/countersign/countersign/internal/outcome"
	"github.com/countersign/countersign/internal/tree"
)

// temporaryScript matches the name of an unnamed block's file in the workspace.
var temporaryScript = regexp.MustCompile(`^countersign_block_[0-9a-f]{12}\.[^.]+$`)

// resetScripts undoes whatever the last block did to the scripts folder.
func (g *guest) resetScripts() error {
	dir := g.setup.Scripts
	_ = os.Chmod(dir, 0o700)
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	grantOwnerAccess(root)
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if entry.Name() != protocol.KernelDir || g.kernel() == 0 {
			_ = root.RemoveAll(entry.Name())
		}
	}
	if err == nil && g.setup.Helpers != "" {
		err = g.writeScripts(map[string]string{"functions.py": g.setup.Helpers})
	}
	return cmp.Or(err, g.writeScripts(g.setup.Support))
}

func (g *guest) writeScripts(files map[string]string) (err error) {
	for name, contents := range files {
		err = cmp.Or(err, os.WriteFile(filepath.Join(g.setup.Scripts, name), []byte(contents), 0o600))
	}
	return err
}

func (g *guest) imageAuthorities() string {
	for _, file := range []string{os.Getenv("SSL_CERT_FILE"), "/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"} {
		if bundle, err := os.ReadFile(file); err == nil && g.setup.TrustsImage {
			return string(bundle)
		}
	}
	return ""
}

// writeCode stores the block's file and returns the path to run.
func (g *guest) writeCode(s protocol.Start, code []byte, scriptsClean bool) (string, error) {
	if !scriptsClean {
		if err := g.resetScripts(); err != nil {
			return "", err
		}
	}
	if err := g.writeScripts(s.Support); err != nil {
		return "", err
	} else if s.Authority != "" {
		if err := g.writeScripts(map[string]string{protocol.TrustFile: s.Authority + g.imageAuthorities()}); err != nil {
			return "", err
		}
	}
	_ = os.Chmod(g.setup.Workspace, 0o755) // an earlier block may have removed the workspace's permissions
	place := func(name string) (string, error) {
		placer := tree.Placer{Root: g.workspace}
		return path.Join(g.setup.Workspace, name), placer.Place(tree.Entry{Name: tree.Name(name), Kind: tree.File}, bytes.NewReader(code))
	}
	if s.Filename != "" {
		return place(s.Filename)
	}
	if s.InWorkspace {
		// If the workspace is full, the block still runs, since it may be the one that makes room.
		if file, err := place(fmt.Sprintf("countersign_block_%.6x%s", sha256.Sum256(code), path.Ext(s.Script))); err == nil {
			return file, nil
		}
	}
	file := path.Join(g.setup.Scripts, s.Script)
	return file, os.WriteFile(file, code, 0o600)
}

// removeTemporaryScripts clears the workspace of unnamed blocks' files. One outlasts its block if the sandbox dies, and the workspace does not.
func (g *guest) removeTemporaryScripts() {
	_ = os.Chmod(g.setup.Workspace, 0o755)
	entries, _ := os.ReadDir(g.setup.Workspace) // what cannot be listed cannot be removed
	for _, entry := range entries {
		if temporaryScript.MatchString(entry.Name()) {
			_ = g.workspace.Remove(entry.Name())
		}
	}
}

// listDisplays fills in what the block showed.
func (g *guest) listDisplays(o *outcome.Outcome) {
	root, err := os.OpenRoot(g.setup.Scripts)
	if err != nil {
		return
	}
	defer root.Close()
	var names []string
	// Most blocks show nothing, and so have no such folder.
	_ = tree.Walk(root, outcome.DisplaysFolder, func(name string, info fs.FileInfo) {
		if info.Mode().IsRegular() {
			names = append(names, strings.TrimPrefix(name, outcome.DisplaysFolder+"/"))
		}
	})
	o.ListDisplays(names, func(name string, limit int) []byte {
		f, err := root.OpenFile(path.Join(outcome.DisplaysFolder, name), os.O_RDONLY|syscall.O_NONBLOCK, 0)
		if err != nil {
			return nil
		}
		defer f.Close()
		data, _ := io.ReadAll(io.LimitReader(f, int64(limit)+1)) // what cannot be read is left out
		return data
	})
}
