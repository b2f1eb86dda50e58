package cli

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/auth/signature"
	"github.com/countersign/countersign/internal/datadir"
)

// withKeys runs a command on the server's key folder, first creating a signing key if there is none.
func (a *app) withKeys(do func(folder string) error) func(context.Context, []string) error {
	return func(context.Context, []string) error {
		if a.dir.Use() == datadir.Worker || os.Getenv("COUNTERSIGN_ADDRESS") != "" && a.dir.Check() != nil {
			return errors.New("keys are kept in the server's data directory: run this on the server's host")
		}
		if err := a.dir.Create(); err != nil {
			return err
		}
		folder := a.dir.Path(auth.KeyFolder)
		if !auth.HasSigner(folder) {
			note("%s had no signing key, so one is made.", a.dir)
		}
		if _, err := auth.LoadSigner(folder); err != nil {
			return err
		}
		return do(folder)
	}
}

func (a *app) keyCommand() *cobra.Command {
	return parent("key", "Manage the signing key, in the data directory",
		command("public", "Print every public key, for workers and auditors", 0, 0, a.withKeys(func(folder string) error {
			data, err := os.ReadFile(filepath.Join(folder, auth.PublicKeysFile))
			if err != nil {
				return err
			}
			if a.json {
				return printJSON(map[string]string{"pem": string(data)})
			}
			_, err = os.Stdout.Write(data)
			return err
		})),
		command("rotate", "Make a new signing key, which the server uses from its next start", 0, 0, a.withKeys(func(folder string) error {
			signer, err := auth.RotateKey(folder)
			if err != nil {
				return err
			}
			id := signature.KeyID(signer.Public())
			if err := auth.OpenTokens(a.dir).NoteNewKey(auth.LocalUser(), id); err != nil {
				return err
			}
			return a.print(map[string]string{"key_id": id}, "The new key is %s. Give any workers and auditors what `countersign key public` prints now, and then restart the server.", id)
		})))
}
