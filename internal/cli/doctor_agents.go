package cli

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/client"
	"github.com/countersign/countersign/internal/config"
)

// agentSettings are the files, in a home or project folder, of the coding agents that give a model a shell as the user.
var agentSettings = []string{".claude.json", ".claude", ".mcp.json", ".cursor", ".codex", ".gemini"}

// findAgentSettings returns the first sign that this user runs a coding agent, or "".
func findAgentSettings() string {
	home, _ := os.UserHomeDir() // without one, only the current folder is looked in
	for _, folder := range []string{home, "."} {
		for _, name := range agentSettings {
			if _, err := os.Stat(filepath.Join(folder, name)); err == nil {
				return filepath.Join(folder, name)
			}
		}
	}
	return ""
}

// checkAgents warns if a coding agent of this user's could get at the overseer's token, and so approve its own code.
func (d *doctor) checkAgents() {
	settings := findAgentSettings()
	if settings == "" {
		return
	}
	danger := ""
	if _, err := auth.OpenTokens(d.dir).Default(auth.Overseer); err == nil {
		danger = "this user can read the overseer's token"
	} else if os.Getenv("COUNTERSIGN_ADDRESS") == "" {
		danger = "this user can read the overseer's token once it has run the server"
	} else if isOnThisMachine(os.Getenv("COUNTERSIGN_ADDRESS")) && (os.Getuid() == 0 || canUseSystemEngine()) {
		danger = "this user is root or may use Docker, and so can read any file on the server's machine"
	}
	if danger == "" {
		d.report("coding agents", "this user cannot read the overseer's token", nil)
		return
	}
	d.warn("coding agents", fmt.Sprintf("%s, and has a coding agent (%s), which could then approve its own code: set the two apart as docs/coding-agents.md shows", danger, settings))
}

func isOnThisMachine(address string) bool {
	u, err := client.ParseAddress(address)
	return err == nil && config.IsLoopback(u.Hostname())
}
