package mcp

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/signals"
)

func TestReadingARange(t *testing.T) {
	const text = "one\ntwo 雪\nthree\n"
	for part, want := range map[textRange]string{
		{}:                     text,
		{Line: 2, Lines: 1}:    "two 雪\n\n[It goes on in line 3: call again with offset 12.]",
		{Line: 3, Lines: 1}:    "three\n",
		{Offset: 4, Length: 5}: "two 雪\n[It goes on in line 2: call again with offset 11.]",
		{Offset: 9}:            "\nthree\n",
		{Line: 9}:              "[There is nothing there: the text has 18 bytes, and ends in line 4.]",
	} {
		got, err := part.read(strings.NewReader(text))
		require.NoError(t, err)
		assert.Equal(t, want, got, "%+v", part)
	}
	got, _ := textRange{Length: 1 << 30}.read(strings.NewReader(strings.Repeat("x", 1<<20)))
	assert.Less(t, len(got), maxRead+100)
	got, _ = textRange{}.read(strings.NewReader("caf\xe9\n"))
	assert.Contains(t, got, "not in UTF-8")
	_, err := textRange{}.read(strings.NewReader("PK\x03\x04\x00"))
	assert.ErrorContains(t, err, "neither text")
}

func TestALargeRequestGetsAnErrorWithItsID(t *testing.T) {
	params := `"params":{"arguments":{"id":99,"code":"` + strings.Repeat("x", 20<<20) + `"}}`
	input := `{"jsonrpc":"2.0","id":7,` + params + "}\n{" + params + `,"jsonrpc":"2.0","id":"b"}` + "\nsmall\n"
	var forwarded, answers strings.Builder
	require.ErrorIs(t, refuseLargeRequests(bufio.NewReaderSize(strings.NewReader(input), maxRequest), &forwarded, &answers), io.EOF)
	assert.Equal(t, "small\n", forwarded.String())
	assert.Regexp(t, `^\{"jsonrpc":"2.0","id":7,"error".*larger than 4 MiB.*\n\{"jsonrpc":"2.0","id":"b","error".*\n$`, answers.String())
}

func TestAResultsJSONKeepsToItsBudget(t *testing.T) {
	for _, filler := range []string{"x", "<", "\x01"} {
		long := strings.Repeat(filler, 128<<10)
		b := signals.Block{Code: long, Stdout: long, Stderr: long, Output: long + "END"}
		for n := range 1000 {
			b.Uploads = append(b.Uploads, signals.File{Name: fmt.Sprint(n, long[:60])})
		}
		b.Files = b.Uploads[:500]
		r := abridge(blockResult{Block: b})
		data, _ := json.Marshal(r)
		assert.LessOrEqual(t, len(data), maxJSON)
		assert.True(t, r.Abridged && strings.HasSuffix(r.Output, "END"))
		assert.Equal(t, 500, len(r.Files)+r.FilesDropped)
	}
	small := blockResult{Block: signals.Block{Stdout: "a\r\n", Output: "a\r\n"}}
	assert.Equal(t, small, abridge(small))
}
