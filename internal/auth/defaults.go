package auth

import (
	"cmp"
	"fmt"
	"os"
	"os/user"
	"strings"

	"github.com/countersign/countersign/internal/datadir"
	"github.com/countersign/countersign/internal/secret"
	"github.com/countersign/countersign/signals"
)

// defaultRoles each get a token, kept in a file named after the role.
var defaultRoles = []Role{Orchestrator, Overseer, Operator}

func (s *Tokens) defaults() (tokenFile, error) {
	var c tokenFile
	for _, role := range defaultRoles {
		name := string(role)
		if role == Overseer {
			name = overseerName()
		}
		token := secret.NewToken()
		e := newEntry(name, token, role)
		if err := s.writeFile(role, token); err != nil {
			return c, err
		}
		c.Tokens = append(c.Tokens, e)
		c.note("token_added", LocalUser(), e.Token)
	}
	return c, nil
}

// LocalUser names, for the record, whoever acts on the data directory itself.
func LocalUser() string { return "local:" + cmp.Or(os.Getenv("SUDO_USER"), overseerName()) }

// overseerName is the OS user's name, if that is a valid token name and not the name of a role.
func overseerName() string {
	name := os.Getenv("USER")
	if u, err := user.Current(); err == nil {
		name = u.Username
	}
	if _, err := ParseRole(name); err == nil || signals.CheckName("", name) != nil {
		return string(Overseer)
	}
	return name
}

func (s *Tokens) writeFile(role Role, token string) error {
	return datadir.WriteFile(s.dir.Path("tokens", string(role)), []byte(token+"\n"))
}

// Default reads the token file for a role.
func (s *Tokens) Default(role Role) (string, error) {
	data, err := os.ReadFile(s.dir.Path("tokens", string(role)))
	if err != nil {
		return "", fmt.Errorf("read the %s's token: %w: set COUNTERSIGN_TOKEN to a token of your own, from the server's operator", role, err)
	}
	return strings.TrimSpace(string(data)), nil
}

// refreshFiles puts a rotated token in each file that held the old one.
func (s *Tokens) refreshFiles(oldHash, token string) error {
	for _, role := range defaultRoles {
		if held, err := s.Default(role); err == nil && hash(held) == oldHash {
			if err := s.writeFile(role, token); err != nil {
				return err
			}
		}
	}
	return nil
}
