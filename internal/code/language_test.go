package code

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/countersign/countersign/internal/display"
)

func TestAScriptForBashRunsWithBash(t *testing.T) {
	both := []string{"bash", "sh"}
	for _, script := range []string{
		"#!/bin/bash\nls", "#!/usr/bin/env bash\nls", "source v.env", "cd x && source venv/bin/activate", "if [[ -f a ]]; then :; fi", "a=(1 2)",
		"set -euo pipefail", "diff <(ls) b", "cat <<< x", "echo {1..3}", "mkdir -p src/{a,b}", "echo -e 'a\\n'", "ls &> log", "echo ${v^^}", "echo ${v:0:2}",
		"for ((i=0;i<3;i++)); do :; done", "function f {\n:\n}", "echo $RANDOM", `[ "$a" == b ]`, "time ls", "IFS=$'\\n'",
	} {
		language, hints := Interpreter("sh", script, both)
		assert.Equal(t, "bash", language, script)
		assert.Len(t, hints, 1, "the approval says so")
		language, hints = Interpreter("sh", script, []string{"sh"})
		assert.Equal(t, "sh", language)
		assert.Contains(t, hints[0], display.FailureHint)
	}
	for _, script := range []string{"#!/bin/sh\nls", ". ./v.env", "echo $((1 + 2)) ${v:-x}", "echo open source code", `[ "$a" = b ] && ls`, "grep 'x$' f"} {
		language, hints := Interpreter("sh", script, both)
		assert.Equal(t, "sh", language, script)
		assert.Empty(t, hints)
	}
}
