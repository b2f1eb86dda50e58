package mcp

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/internal/display"
	"github.com/countersign/countersign/signals"
)

// whatModelsGet returns a result as clients pass it on: one that reads only content, then Codex, then Claude Code.
func whatModelsGet(t *testing.T, result *mcp.CallToolResult) [][]mcp.Content {
	codex := result.Content
	if result.StructuredContent != nil {
		data, err := json.Marshal(result.StructuredContent)
		require.NoError(t, err)
		var read struct{ Report string }
		require.NoError(t, json.Unmarshal(data, &read))
		codex = textResult(read.Report).Content
	}
	claudeCode := codex
	if result.IsError {
		claudeCode = result.Content[:1]
	}
	return [][]mcp.Content{result.Content, codex, claudeCode}
}

func TestEveryModelGetsTheWordsAndTheFigures(t *testing.T) {
	figure := &mcp.ImageContent{Data: []byte("picture"), MIMEType: "image/png"}
	for _, status := range []signals.Status{signals.Pending, signals.Succeeded, signals.Failed} {
		for _, output := range []string{"42\n", strings.Repeat("a line of output\n", 10_000)} {
			for _, figures := range [][]mcp.Content{nil, {figure}} {
				b := signals.Block{ID: "b", Status: status, Output: output, Stdout: output}
				words := display.NewReport(b, display.OutputBudget).Text
				result := assemble(blockResult{Report: words, Block: b}, figures)
				for _, got := range whatModelsGet(t, result) {
					assert.Equal(t, append(textResult(words).Content, figures...), got)
				}
				assert.Equal(t, status, result.Meta[blockKey].(blockResult).Status)
				assert.Equal(t, status == signals.Failed && figures == nil, result.IsError)
			}
		}
	}
}

func TestAReportKeepsToTheBudgetOfTheJSON(t *testing.T) {
	data, err := json.Marshal(abridge(blockResult{Report: strings.Repeat("<", 12<<10) + "Next step."}))
	require.NoError(t, err)
	assert.LessOrEqual(t, len(data), maxJSON)
	assert.Contains(t, string(data), "Next step.")
}
