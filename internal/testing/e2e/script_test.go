package e2e

import (
	"encoding/json"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/countersign/countersign/internal/testing/testenv"
	"github.com/countersign/countersign/signals"
)

// TestCommands runs each story in testdata/script on a data directory of its own.
func TestCommands(t *testing.T) {
	t.Parallel()
	image := testenv.Image(t)
	testscript.Run(t, testscript.Params{
		Dir: "testdata/script",
		Setup: func(env *testscript.Env) error {
			for _, entry := range os.Environ() {
				if name, value, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "DOCKER_") || name == "HOME" || name == "XDG_CACHE_HOME" {
					env.Setenv(name, value)
				}
			}
			env.Setenv("COUNTERSIGN_DATA", env.WorkDir+"/my data")
			env.Setenv("COUNTERSIGN_IMAGE", image)
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			// until TEXT COMMAND... repeats a command until it prints TEXT.
			"until": func(ts *testscript.TestScript, _ bool, args []string) {
				testenv.Eventually(t, strings.Join(args, " "), func() bool {
					return ts.Exec(args[1], args[2:]...) == nil && strings.Contains(ts.ReadFile("stdout"), args[0])
				})
			},
			// pending waits for a pending block, and sets $ID and $DIGEST to the oldest one's.
			"pending": func(ts *testscript.TestScript, _ bool, _ []string) {
				var b signals.Block
				testenv.Eventually(t, "a block is pending", func() bool {
					return ts.Exec("countersign", "list", "--status", "pending", "--json") == nil &&
						json.NewDecoder(strings.NewReader(ts.ReadFile("stdout"))).Decode(&b) == nil && b.Status == signals.Pending
				})
				ts.Setenv("ID", b.ID)
				ts.Setenv("DIGEST", b.Digest)
			},
			// approve approves $ID with the overseer's token.
			"approve": func(ts *testscript.TestScript, _ bool, _ []string) {
				ts.Check(ts.Exec("sh", "-c", `COUNTERSIGN_TOKEN=$(cat "$COUNTERSIGN_DATA/tokens/overseer") countersign approve $ID --digest $DIGEST`))
			},
			// exits CODE COMMAND... runs a command that must exit with that code.
			"exits": func(ts *testscript.TestScript, _ bool, args []string) {
				err := ts.Exec(args[1], args[2:]...)
				if exit, ok := err.(*exec.ExitError); !ok || strconv.Itoa(exit.ExitCode()) != args[0] { //nolint:errorlint // Exec does not wrap it
					ts.Fatalf("want exit code %s, got %v", args[0], err)
				}
			},
		},
	})
}
