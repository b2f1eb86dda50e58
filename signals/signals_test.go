package signals

import (
	"crypto/sha256"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func sample() Block {
	return Block{
		ID: "b1", Host: "h1", Language: "python", Filename: "m.py", Code: "print('Ж')\n", Session: "s", TimeoutSeconds: 1.5,
		Sandbox: &Sandbox{Profile: "default", Backend: "docker", Watched: true, Settings: "ab"},
	}
}

// A change here ends every pending block at an upgrade, and fails old receipts.
func TestDigestIsStable(t *testing.T) {
	const encoded = "19:countersign block 12:b12:h16:python4:m.py12:print('Ж')\n1:s3:1.5" +
		`71:{"profile":"default","backend":"docker","watched":true,"settings":"ab"}`
	require.Equal(t, fmt.Sprintf("%x", sha256.Sum256([]byte(encoded))), Digest(sample()))
	require.Equal(t, "f2923bfc315b4bb46f2584152b7d6e2ecd2d31e6988e57048394f0ed27664beb", Digest(sample()))
}

func TestDigestCovers(t *testing.T) {
	for name, change := range map[string]func(*Block){
		"ID":             func(b *Block) { b.ID += "x" },
		"host":           func(b *Block) { b.Host += "x" },
		"language":       func(b *Block) { b.Language = "sh" },
		"file name":      func(b *Block) { b.Filename = "" },
		"code":           func(b *Block) { b.Code += " " },
		"session":        func(b *Block) { b.Session = "" },
		"time limit":     func(b *Block) { b.TimeoutSeconds += 1e-9 },
		"sandbox":        func(b *Block) { b.Sandbox = nil },
		"field boundary": func(b *Block) { b.ID, b.Host = "b", "1h1" },
	} {
		b := sample()
		change(&b)
		require.NotEqual(t, Digest(sample()), Digest(b), name)
	}
}

func TestDigestCoversEverySandboxField(t *testing.T) {
	for field := range reflect.TypeFor[Sandbox]().Fields() {
		b := sample()
		switch value := reflect.ValueOf(b.Sandbox).Elem().FieldByIndex(field.Index).Addr().Interface().(type) {
		case *string:
			*value += "x"
		case *bool:
			*value = !*value
		case *int64:
			*value++
		case *float64:
			*value++
		case *[]Service:
			*value = append(*value, Service{})
		case *[]string:
			*value = append(*value, "x")
		}
		require.NotEqual(t, Digest(sample()), Digest(b), field.Name)
	}
}

func TestDigestIgnoresProgress(t *testing.T) {
	b := sample()
	b.Status, b.DecidedBy, b.Stdout, b.Hints = Succeeded, "ann", "out", []string{"hint"}
	require.Equal(t, Digest(sample()), Digest(b))
}

func TestDecisionCheck(t *testing.T) {
	digest := strings.Repeat("0123456789abcdef", 4)
	for _, given := range []string{digest, digest[:12], " 0123456789AB\n"} {
		require.NoError(t, Decision{Digest: given}.Check(digest))
		require.Error(t, Decision{Digest: given}.Check(""), "a block with no digest yet")
	}
	for given, problem := range map[string]string{
		"":                "at least the first 12",
		digest[:11] + " ": "at least the first 12",
		digest[1:13]:      "not this block's",
		digest[:63] + "0": "not this block's",
		digest + "0":      "not this block's",
	} {
		require.ErrorContains(t, Decision{Digest: given}.Check(digest), problem, given)
	}
}

func TestCheckName(t *testing.T) {
	for _, name := range []string{"a", "9", "ann@example.org", "a_b-c", strings.Repeat("a", 64)} {
		require.NoError(t, CheckName("session", name))
	}
	for _, name := range []string{"", "..", "-a", "a/b", "a b", "a\n", "session:a", "a'", "é", strings.Repeat("a", 65)} {
		require.ErrorContains(t, CheckName("session", name), "is not valid", name)
	}
}

func TestFinished(t *testing.T) {
	var unfinished []Status
	for _, s := range append(Statuses(), "") {
		if !s.Finished() {
			unfinished = append(unfinished, s)
		}
	}
	require.Equal(t, []Status{Preparing, Pending, Approved, Running, ""}, unfinished)
}
