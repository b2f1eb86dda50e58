// Package support is what every built-in backend gives a block, so that ordinary programs and tools work in a sandbox.
package support

import (
	_ "embed"
	"fmt"
	"maps"
	"path"
	"strings"

	"github.com/countersign/countersign/internal/outcome"
)

var (
	//go:embed sitecustomize.py
	siteCustomize string
	//go:embed countersign_preload.py
	preload string
	//go:embed countersign_display.py
	display string
	// CellClient hands a block to the notebook's kernel.
	//
	//go:embed cell.py
	CellClient string
)

// gitIgnoreFile keeps a block's own file, which may be in the workspace while it runs, out of its commits.
const gitConfigFile, gitIgnoreFile = "gitconfig", "gitignore"

// Files returns what the support folder holds for every block.
func Files() map[string]string {
	return map[string]string{"sitecustomize.py": siteCustomize, "countersign_display.py": display, "countersign_preload.py": preload, gitIgnoreFile: "countersign_block_*\n"}
}

// BlockFiles returns what the support folder holds for one submitter's block. Git takes any other configuration over this one.
func BlockFiles(submitter string) map[string]string {
	if submitter == "" {
		return nil
	}
	email := submitter
	if !strings.Contains(email, "@") {
		email += "@countersign.invalid"
	}
	return map[string]string{gitConfigFile: fmt.Sprintf("[user]\nname = %q\nemail = %q\n[include]\npath = /etc/gitconfig\n", submitter, email)}
}

// quietTools turn off the update checks and telemetry of common tools, which would count as attempts to reach the network.
var quietTools = []string{
	"DO_NOT_TRACK=1", "PIP_DISABLE_PIP_VERSION_CHECK=1", "CONDA_NOTIFY_OUTDATED_CONDA=false",
	"NPM_CONFIG_UPDATE_NOTIFIER=false", "NPM_CONFIG_AUDIT=false", "NPM_CONFIG_FUND=false", "NO_UPDATE_NOTIFIER=1",
	"YARN_ENABLE_TELEMETRY=0", "YARN_DISABLE_SELF_UPDATE_CHECK=true", "DENO_NO_UPDATE_CHECK=1", "SCARF_ANALYTICS=false",
	"NEXT_TELEMETRY_DISABLED=1", "NUXT_TELEMETRY_DISABLED=1", "ASTRO_TELEMETRY_DISABLED=1", "GATSBY_TELEMETRY_DISABLED=1",
	"STORYBOOK_DISABLE_TELEMETRY=1", "NG_CLI_ANALYTICS=false", "TURBO_TELEMETRY_DISABLED=1", "CHECKPOINT_DISABLE=1",
	"DOTNET_CLI_TELEMETRY_OPTOUT=1", "POWERSHELL_TELEMETRY_OPTOUT=1", "POWERSHELL_UPDATECHECK=Off", "GH_NO_UPDATE_NOTIFIER=1",
	"HF_HUB_DISABLE_TELEMETRY=1", "GRADIO_ANALYTICS_ENABLED=False", "STREAMLIT_BROWSER_GATHER_USAGE_STATS=false",
	"ANONYMIZED_TELEMETRY=False", "NO_ALBUMENTATIONS_UPDATE=1", "DBT_SEND_ANONYMOUS_USAGE_STATS=false",
}

// Offline is for a sandbox with no network. Models often run an installer, which then succeeds or fails like any other
// command and makes no connection. pip builds a project with the tools that are installed: it reads that variable's "0" as "do not isolate".
func Offline() map[string]string {
	return map[string]string{"PIP_NO_INDEX": "1", "PIP_NO_BUILD_ISOLATION": "0", "UV_OFFLINE": "1", "NPM_CONFIG_OFFLINE": "true", "CARGO_NET_OFFLINE": "true", "GOPROXY": "off"}
}

// Environment returns a block's variables, for the given workspace and support folder. Each of more overrides those before it.
func Environment(workspace, folder string, more ...map[string]string) map[string]string {
	env := map[string]string{
		"LANG": "C.UTF-8", "MPLBACKEND": "Agg",
		// Unbuffered, so that a killed block's output is not lost with it.
		"PYTHONUNBUFFERED": "1", "PYTHONDONTWRITEBYTECODE": "1",
		"PIP_NO_CACHE_DIR": "1", "PIP_NO_INPUT": "1", "PIP_PROGRESS_BAR": "off",
		"GIT_CONFIG_SYSTEM": path.Join(folder, gitConfigFile),
		"GIT_CONFIG_COUNT":  "1", "GIT_CONFIG_KEY_0": "core.excludesFile", "GIT_CONFIG_VALUE_0": path.Join(folder, gitIgnoreFile),
		// Nobody can type, so git takes each message as it is.
		"GIT_EDITOR": "true", "GIT_SEQUENCE_EDITOR": "true", "GIT_TERMINAL_PROMPT": "0",
		"SANDBOX_WORKSPACE": workspace, "SANDBOX_DISPLAYS": path.Join(folder, outcome.DisplaysFolder),
	}
	for _, setting := range quietTools {
		name, value, _ := strings.Cut(setting, "=")
		env[name] = value
	}
	for _, overrides := range more {
		maps.Copy(env, overrides)
	}
	// The support folder comes last, where the notebook's client looks for it.
	env["PYTHONPATH"] = strings.TrimPrefix(env["PYTHONPATH"]+":"+folder, ":")
	return env
}
