package azure_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/backends"
	"github.com/countersign/countersign/backends/backendtest"
	"github.com/countersign/countersign/internal/testing/azuretest"
)

func assertNoSecret(t *testing.T, pool *azuretest.Server, values ...any) {
	t.Helper()
	for _, secret := range append(pool.Identifiers(), pool.Token) {
		assert.NotContains(t, fmt.Sprint(values...), secret)
	}
}

// counted leaves one byte in a file each time that it runs, and shows its environment.
func counted(name string) backends.Run {
	return backends.Run{Block: name, Language: "python", Timeout: time.Minute, Code: fmt.Sprintf("import os\nwith open(%q, 'a') as f: f.write('x')\nprint(os.environ)", name)}
}

func eachMode(t *testing.T, test func(t *testing.T, pool *azuretest.Server, b *backendtest.Box)) {
	for name, notebook := range map[string]bool{"process": false, "notebook": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			pool, b := newBox(t, notebook)
			test(t, pool, b)
		})
	}
}

func TestFaultsOnABlock(t *testing.T) {
	eachMode(t, func(t *testing.T, pool *azuretest.Server, b *backendtest.Box) {
		for _, fault := range []azuretest.Fault{
			{Status: 500}, {Status: 503}, {Status: 429}, {Status: 302}, {Status: 307}, {Drop: true}, {ExpireToken: true},
			{Failed: azuretest.TimedOut}, {Failed: azuretest.Aborted}, {Failed: azuretest.KernelRestarted}, {Failed: azuretest.OutOfMemory},
		} {
			for _, fault.After = range []bool{false, true} {
				before := pool.Counts()
				run, about := counted(fmt.Sprint("block", before.BlocksSent)), fmt.Sprintf("%+v", fault)
				pool.FailBlock(fault)
				startErr := b.Start(t.Context(), run)
				require.NotErrorIs(t, startErr, backends.ErrNotStarted, "only the session can tell: %s", about)
				o, err := b.Wait(t.Context(), run.Block)
				runs, readErr := b.Read(run.Block)
				if fault.After {
					require.NoError(t, err, about)
					assert.Equal(t, []any{0, "x", before.BlocksRun + 1}, []any{o.ExitCode, runs, pool.Counts().BlocksRun}, about)
				} else {
					assert.ErrorIs(t, err, backends.ErrNotStarted, about)
					assert.ErrorIs(t, readErr, backends.ErrNoFile, about)
				}
				assert.Equal(t, before.BlocksSent+1, pool.Counts().BlocksSent, about)
				_, _, output := o.Output.Text()
				assertNoSecret(t, pool, startErr, err, output)
			}
		}
		assert.Zero(t, pool.Counts().Strays)
	})
}

func TestADuplicateRequestDoesNotRunAgain(t *testing.T) {
	eachMode(t, func(t *testing.T, _ *azuretest.Server, b *backendtest.Box) {
		for range 2 {
			require.NoError(t, b.Start(t.Context(), counted("twice")))
			b.Await("twice")
		}
		runs, err := b.Read("twice")
		require.NoError(t, err)
		assert.Equal(t, "x", runs)
	})
}

func TestReplacedSession(t *testing.T) {
	eachMode(t, func(t *testing.T, pool *azuretest.Server, b *backendtest.Box) {
		pool.FailBlock(azuretest.Fault{ReplaceSession: true, After: true})
		require.NoError(t, b.Start(t.Context(), counted("ran")))
		_, err := b.Wait(t.Context(), "ran")
		require.ErrorIs(t, err, backends.ErrLost)
		require.NotErrorIs(t, err, backends.ErrNotStarted)

		// The empty session that has taken its place is never used.
		require.Equal(t, 1, pool.Counts().Sessions)
		assert.ErrorIs(t, b.Renew(t.Context()), backends.ErrLost)
		err = b.Start(t.Context(), counted("refused"))
		assert.ErrorIs(t, err, backends.ErrNotStarted)
		assert.ErrorIs(t, err, backends.ErrLost)
		_, err = b.Files(t.Context())
		assert.ErrorIs(t, err, backends.ErrLost)
	})
}

func TestABlockThatRanIsNeverCalledUnstarted(t *testing.T) {
	_, b := newBox(t, false)
	block := b.Begin(backends.Run{Language: "python", Code: `import glob, os, shutil
shutil.rmtree(*glob.glob(os.environ["PYTHONPATH"] + "/../blocks/*"))
open("done", "w")`})
	b.AwaitFile("done")
	_, err := b.Wait(t.Context(), block)
	assert.ErrorIs(t, err, backends.ErrResultLost)
}

func TestFailureBeforeSending(t *testing.T) {
	pool := azuretest.Start(t)
	o := options(pool)
	transport := pool.Transport.(*http.Transport).Clone()
	transport.DisableKeepAlives, o.Transport = true, transport
	b := backendtest.NewBox(t, open(t, o), "")

	transport.DialContext = func(context.Context, string, string) (net.Conn, error) { return nil, errors.New("no route") }
	dialErr := b.Start(t.Context(), counted("dial"))
	transport.DialContext, transport.TLSClientConfig.ServerName = nil, "other.invalid"
	tlsErr := b.Start(t.Context(), counted("tls"))
	transport.TLSClientConfig.ServerName = ""
	assert.ErrorIs(t, dialErr, backends.ErrNotStarted)
	assert.ErrorIs(t, tlsErr, backends.ErrNotStarted)
	assert.Zero(t, pool.Counts().BlocksSent)
	assertNoSecret(t, pool, dialErr, tlsErr)
}

func TestAnOutageIsNotALoss(t *testing.T) {
	pool, b := newBox(t, false)
	for shape := range azuretest.ErrorEmpty + 1 {
		for _, status := range []int{404, 429} {
			pool.Vary(azuretest.Variant{Errors: shape, PoolFull: status})
			_, createErr := b.Backend.Create(t.Context(), backends.Spec{ID: "another"})
			assert.ErrorContains(t, createErr, fmt.Sprint(status))

			pool.FailAll(azuretest.Fault{Status: status})
			err := b.Renew(t.Context())
			pool.FailAll(azuretest.Fault{})
			assert.ErrorContains(t, err, fmt.Sprint(status))
			assert.NotErrorIs(t, err, backends.ErrLost)
			assertNoSecret(t, pool, createErr, err)
		}
	}
	assert.NoError(t, b.Renew(t.Context()))
}

func TestTheServicesOwnErrorIsGiven(t *testing.T) {
	eachMode(t, func(t *testing.T, pool *azuretest.Server, b *backendtest.Box) {
		for body, want := range map[string]string{
			`{"error": {"code": "Busy", "message": "try later"}}`:                                                  "Busy try later",
			`{"code": "Busy", "message": "for ` + pool.Token + `"}`:                                                "Busy for ***",
			`{"code": 7, "message": "bad", "details": [{"message": "no memory"}], "innererror": {"code": "Node"}}`: "bad; no memory; Node",
			`{"title": "invalid", "errors": {"code": ["too long"]}}`:                                               "invalid; too long",
			`"only words"`: "only words",
		} {
			pool.FailAll(azuretest.Fault{Error: body})
			_, err := b.Files(t.Context())
			pool.FailAll(azuretest.Fault{})
			assert.ErrorContains(t, err, want)
			assertNoSecret(t, pool, err)
		}
		pool.FailBlock(azuretest.Fault{Error: `{"error": {"code": "Busy"}}`})
		_ = b.Start(t.Context(), counted("refused")) // a cell's returns before the answer
		_, err := b.Wait(t.Context(), "refused")
		assert.ErrorIs(t, err, backends.ErrNotStarted)
		assert.ErrorContains(t, err, "Busy")
	})
}
