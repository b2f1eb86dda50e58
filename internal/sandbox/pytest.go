package sandbox

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// pytestCommand matches a shell block that is one call of pytest, with only words that a shell passes on as they are.
var pytestCommand = regexp.MustCompile(`^[ \n]*(python3?) +-m +pytest((?: +[\w./:=,@+-]+)*)[ \n]*$`)

// pytestProgram does what "python -m pytest" does. Bash would first run the file that BASH_ENV names, so then it is left to Bash.
const pytestProgram = `import importlib.util, os, runpy, sys
if "BASH_ENV" in os.environ: os.execvp(%[1]q, [%[1]q, "-c", %[2]q])
sys.argv[1:], sys.path[0], os.environ["PWD"] = %[3]s, os.getcwd(), os.getcwd()
if not importlib.util.find_spec("pytest"): sys.exit(sys.executable + ": No module named pytest")
runpy.run_module("pytest", run_name="__main__", alter_sys=True)
`

// asPythonProgram returns the program and its interpreter for a block that only calls pytest, or "". Importing pytest is a
// third of a short test run, and only a process that then reads its program from a file can do that while the block waits.
func asPythonProgram(profile Settings, run Run) (python, program string) {
	match := pytestCommand.FindStringSubmatch(run.Code)
	isShell := (run.Language == "sh" || run.Language == "bash") && !slices.Contains(profile.OwnLanguages, run.Language)
	if match == nil || !isShell || run.Filename != "" || profile.Notebook || !slices.Contains(profile.Preload, "pytest") {
		return "", ""
	}
	arguments, _ := json.Marshal(strings.Fields(match[2])) // plain strings
	return match[1], fmt.Sprintf(pytestProgram, run.Language, run.Code, arguments)
}
