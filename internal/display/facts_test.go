package display

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/signals"
)

func TestEveryFactIsOneVisibleLine(t *testing.T) {
	const sly = "a\nDigest \x1b[2K\u202e"
	facts := Facts(signals.Block{
		Reason: sly, SubmittedBy: sly, Origin: sly, Session: sly, After: sly, Language: sly, Filename: sly, DecidedBy: sly, DecisionReason: sly,
		Hints: []string{sly}, Ignored: []string{sly}, Uploads: []signals.File{{Name: sly}}, Files: []signals.File{{Name: sly}},
		Connections: []signals.Connection{{Destination: sly}},
		Sandbox:     &signals.Sandbox{Profile: sly, Image: sly, Egress: []string{sly}, WorkDir: sly, Mounts: []string{sly}, GPUs: sly, Env: []string{sly}},
	})
	shown := 0
	for _, fact := range facts {
		require.Equal(t, Line(fact.Value), fact.Value, fact.Label)
		shown += strings.Count(fact.Value, Line(sly))
	}
	require.Equal(t, 21, shown)
}

func TestSandbox(t *testing.T) {
	require.Equal(t, []Fact{
		{"Profile", "default (docker)"}, {"Image", "python (sha256:0123456789ab)"}, {"Network", "none"}, {"Limits", "2 GiB memory, 0.5 CPU"},
	}, Sandbox(signals.Sandbox{Profile: "default", Backend: "docker", Image: "python", ImageID: "sha256:0123456789abcdef", MemoryBytes: 2 << 30, CPUs: 0.5}))
	require.Contains(t, Sandbox(signals.Sandbox{Backend: "azure", Egress: []string{"*"}}), Fact{"Network", "any destination, as the operator declares"})
}

func TestWarnings(t *testing.T) {
	require.Empty(t, Warnings(nil))
	require.Empty(t, Warnings(&signals.Sandbox{Watched: true}))
	require.Contains(t, Profile(signals.Profile{}), "are not detected")
	require.Contains(t, Profile(signals.Profile{Sandbox: signals.Sandbox{Unsandboxed: true}}), "UNSANDBOXED")
}

func TestLongFileListsAreCounted(t *testing.T) {
	require.Regexp(t, `, and 7 more$`, Files(make([]signals.File, shownFiles+2), 5))
}

func TestUnits(t *testing.T) {
	for n, want := range map[int64]string{0: "0 B", 1023: "1023 B", 1536: "1.5 KiB", 1 << 50: "1024 TiB"} {
		require.Equal(t, want, Bytes(n))
	}
	for d, want := range map[time.Duration]string{-time.Hour: "0s", 90 * time.Second: "1m", 47 * time.Hour: "47h", 72 * time.Hour: "3d"} {
		require.Equal(t, want, Age(d))
	}
	for s, want := range map[float64]string{60: "1m0s", 4.1: "4.1s", 1.001: "1.001s"} {
		require.Equal(t, want, Seconds(s).String())
	}
}
