package code

import (
	"regexp"
	"slices"
	"strings"

	"github.com/countersign/countersign/internal/display"
)

// Language turns a tag, in any letter case, into its usual name.
func Language(tag string) string {
	tag = strings.ToLower(strings.TrimSpace(tag))
	switch tag {
	case "py", "python3", "py3":
		return "python"
	case "shell":
		return "sh"
	case "powershell", "ps1":
		return "pwsh"
	}
	return tag
}

var (
	namesBash  = regexp.MustCompile(`^\s*#!.*\b(?:bash|zsh)\b`)
	bashSyntax = regexp.MustCompile(`(?m)(?:^|[;&|({]|\b(?:then|do|else)\s)\s*(?:source|declare|typeset|let|mapfile|readarray|pushd|popd|shopt|select|time|disown)\s|` +
		`^\s*function\s+\w|\[\[\s|(?:^|[^$])\(\(|<<<|[<>]\(|&>|\|&|\w\+?=\(|\w\+=|(?:^|[\s=])\$'|\bpipefail\b|\becho\s+-n?e|\bread\s+(?:-\w*[adnst])|\[\s[^\]\n]*\s==\s|` +
		`\$\{(?:!|#?\w+\[|\w+(?:[/^,]|:\d|: -))|\$\{?(?:RANDOM|SECONDS|PIPESTATUS|BASH\w*)\b|(?:^|[^$])\{(?:\w+\.\.\w+(?:\.\.\d+)?|[\w./-]*(?:,[\w./-]*)+)\}|\btrap\s.*\bERR\b`)
	ownLocation = regexp.MustCompile(`__file__|\bsys\.(?:argv|path)\[0\]|\binspect\.(?:getfile|getsourcefile|stack)\b|\bdirname\b.*\$\{?0|\$\{0%|\b(?:realpath|readlink)\b.*\$0|BASH_SOURCE`)
)

// needsBash reports whether a shell script asks for bash, or uses syntax that plain sh lacks. Models call any shell script "sh".
func needsBash(script string) bool {
	return namesBash.MatchString(script) || bashSyntax.MatchString(script)
}

// Interpreter returns the language that code will run as, in a sandbox that has the given ones. It adds a hint where that
// differs from what was asked for, or does not suit the code.
func Interpreter(language, code string, available []string) (chosen string, hints []string) {
	if language != "sh" || !needsBash(code) {
		return language, nil
	} else if slices.Contains(available, "bash") {
		return "bash", []string{"was submitted as sh, and runs with bash, which it is written for"}
	}
	return language, []string{display.FailureHint + ": it is written for bash, and this profile has only sh"}
}

// UsesOwnLocation reports whether code may look for files beside its own, which must then be in the workspace. Python and
// shell scripts do so only in a few visible ways. Other languages do so for every relative import.
func UsesOwnLocation(language, code string) bool {
	return language != "python" && language != "sh" && language != "bash" || ownLocation.MatchString(code)
}
