package awake

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// The test runs itself as a process that it can stop. It stops it for longer than its timeout.
func TestTimeSpentSuspendedDoesNotCount(t *testing.T) {
	const timeout = 2 * time.Second
	if os.Getenv("AWAKE_TEST_CHILD") != "" {
		ctx, cancel := WithTimeout(t.Context(), timeout)
		defer cancel()
		fmt.Println("waiting")
		_, _ = io.ReadAll(os.Stdin) // closed once it runs again
		resumed := time.Now()
		<-ctx.Done()
		require.ErrorIs(t, context.Cause(ctx), context.DeadlineExceeded)
		require.Greater(t, time.Since(resumed), timeout/4)
		return
	}
	child := exec.Command(os.Args[0], "-test.run", t.Name())
	child.Env = append(os.Environ(), "AWAKE_TEST_CHILD=1")
	stdin, err := child.StdinPipe()
	require.NoError(t, err)
	stdout, err := child.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, child.Start())
	_, err = fmt.Fscanln(stdout, new(string))
	require.NoError(t, err)
	require.NoError(t, child.Process.Signal(syscall.SIGSTOP))
	time.Sleep(2 * timeout) // the suspension
	require.NoError(t, errors.Join(stdin.Close(), child.Process.Signal(syscall.SIGCONT)))
	output, _ := io.ReadAll(stdout)
	require.NoError(t, child.Wait(), "%s", output)
}
