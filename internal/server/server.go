// Package server assembles "countersign serve": the door, the API, the web pages, the recorder of receipts
// and the workflows, with either a Temporal server and a host of its own, or a cluster's.
package server

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"time"

	"go.uber.org/zap"

	"github.com/countersign/countersign/internal/audit"
	"github.com/countersign/countersign/internal/auth"
	"github.com/countersign/countersign/internal/auth/signature"
	"github.com/countersign/countersign/internal/config"
	"github.com/countersign/countersign/internal/datadir"
	"github.com/countersign/countersign/internal/httpserver"
	"github.com/countersign/countersign/internal/runner/link"
	"github.com/countersign/countersign/internal/secret"
	"github.com/countersign/countersign/internal/server/door"
	"github.com/countersign/countersign/internal/server/fleet"
	"github.com/countersign/countersign/internal/service"
	"github.com/countersign/countersign/internal/temporal"
	"github.com/countersign/countersign/signals"
	"github.com/countersign/countersign/worker"
)

// Options configure a server.
type Options struct {
	Dir    datadir.Dir
	Config *config.Config
	// LoadConfig reads the configuration again. Without it, there is no reload.
	LoadConfig func() (*config.Config, error)
	// TemporalAddress is a cluster's host:port. A server without one runs its own Temporal server.
	TemporalAddress  string
	AllowUnsandboxed bool
	Version          string
	Secrets          *secret.Set
	Log              *zap.Logger
	// Listen and TemporalListen are host:port. Both ports speak both protocols.
	Listen, TemporalListen string
	// TLSCert and TLSKey are PEM files. Without them the server listens on loopback only.
	TLSCert, TLSKey string
	// Temporary marks a server that belongs to one "countersign run".
	Temporary bool
}

// Server is a running server.
type Server struct {
	datadir.Server
	Worker *worker.Worker

	temporal *temporal.Conn
	settings *settings
	// ended receives why the server cannot go on.
	ended chan error
	// stops undo the start, and are run last to first.
	stops []func() error
}

// Start returns once the server takes requests.
func Start(ctx context.Context, o Options) (_ *Server, err error) {
	s := &Server{Server: datadir.Server{PID: os.Getpid(), Temporary: o.Temporary}, ended: make(chan error, 1)}
	defer func() {
		if err != nil {
			err = errors.Join(err, s.Stop())
		}
	}()
	use := datadir.Alone
	if o.TemporalAddress != "" {
		use = datadir.Cluster
	}
	if err := s.lock(o.Dir, use); err != nil {
		return nil, err
	}
	forWorker := worker.Options{Config: o.Config, Dir: o.Dir, Secrets: o.Secrets, Log: o.Log, Version: o.Version, AllowUnsandboxed: o.AllowUnsandboxed, Fail: s.fail}
	if err := worker.CheckUpgrade(ctx, forWorker); err != nil {
		return nil, err
	}
	ports, err := listen(o)
	if err != nil {
		return nil, err
	}
	s.onStop(ports.close)
	s.Address, s.TemporalAddress = ports.url(), ports.temporal.Addr().String()

	store := auth.OpenTokens(o.Dir)
	if err := store.Init(); err != nil {
		return nil, err
	}
	signer, err := auth.LoadSigner(o.Dir.Path(auth.KeyFolder))
	if err != nil {
		return nil, err
	}
	keyFile := o.Dir.Path(auth.KeyFolder, auth.PublicKeysFile)
	keys, err := auth.LoadKeys(keyFile)
	if err != nil {
		return nil, err
	}

	if use == datadir.Alone {
		if err = s.startEmbedded(ctx, o); err == nil {
			err = s.temporal.KeepHistories(ctx, o.Config.Retention.Duration)
		}
	} else {
		err = s.joinCluster(ctx, o)
	}
	if err != nil {
		return nil, err
	}
	if use == datadir.Alone {
		if err := createLedger(o.Dir); err != nil {
			return nil, err
		}
	}
	receipts, err := s.openReceipts(ctx, o.Dir)
	if err != nil {
		return nil, err
	}
	forWorker.Cluster, forWorker.Keys = s.temporal, auth.KeyFile(keyFile)
	hosts, err := s.startWorker(ctx, use, signer, forWorker)
	if err != nil {
		return nil, err
	}

	measured := newMetrics(s.temporal, hosts)
	recorder := &audit.Recorder{
		Store: receipts, Temporal: s.temporal.Service(), Namespace: s.temporal.Namespace, Signer: signer, Keys: keys, Log: o.Log,
		Recover: hosts.Recover, Alert: s.temporal.RaiseAlert, Recorded: measured.Finished, IsUnfinished: s.temporal.Index.Has, Tokens: store,
	}
	s.settings = &settings{Conn: s.temporal, options: o, address: s.Address, worker: s.Worker, hosts: hosts, tokens: store, recorder: recorder, stopNotifier: func() {}}
	recorder.Observe = s.settings.observe
	s.onStop(s.settings.stop)
	if err := s.settings.apply(o.Config, auth.LocalUser()); err != nil {
		return nil, err
	}
	entrance := &door.Door{
		Upstream: s.temporal.GRPC, Namespace: s.temporal.Namespace, Signer: signer, Secrets: o.Secrets, Log: o.Log,
		MaxPending: func() int { return s.settings.current.Load().MaxPending }, Index: s.temporal.Index, Records: recorder, Tokens: store, Dir: o.Dir,
	}
	s.startRecorder(recorder)
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", measured.Handler(store))
	httpserver.Health(mux, func(ctx context.Context) error {
		if o.Dir.CheckSpace() != nil {
			return errors.New("the data directory's disk is full") // without its path, since this needs no token
		}
		return s.temporal.Check(ctx)
	})
	logins := &auth.Logins{Tokens: store, Signer: signer, OwnHost: ports.ownHost, PublicURL: o.Config.PublicURL}
	if err := logins.Load(); err != nil {
		return nil, err
	}
	handler, err := routes(mux, entrance, service.New(entrance, s.temporal.Index, hosts, s.settings, store, recorder, o.Secrets, o.Log), logins,
		func() *config.OIDC { return s.settings.current.Load().OIDC })
	if err != nil {
		return nil, err
	}
	s.onStop(httpserver.Serve(o.Log, handler, ports.tls, ports.api, ports.temporal))
	return s, o.Dir.Announce(s.Server)
}

// startWorker starts the worker that runs the workflows, and returns the hosts that their blocks go to.
func (s *Server) startWorker(ctx context.Context, use datadir.Use, signer *signature.Signer, o worker.Options) (hosts *fleet.Fleet, err error) {
	if use == datadir.Alone {
		if s.Worker, err = worker.StartAlone(ctx, o); err != nil {
			return nil, err
		}
		s.onStop(s.Worker.Stop)
		return fleet.Of(s.Worker.Registration(), link.Local{Runner: s.Worker.Host}), nil
	}
	registry := &fleet.Registry{Temporal: s.temporal, AllowUnsandboxed: o.AllowUnsandboxed, Log: o.Log}
	if registry.Certificate, err = link.Certificate(signer); err != nil {
		return nil, err
	}
	if hosts, err = registry.Open(ctx); err != nil {
		return nil, err
	}
	s.inBackground(hosts.Watch)
	if s.Worker, err = worker.StartPlacing(o, hosts); err != nil {
		return nil, err
	}
	s.onStop(s.Worker.Stop)
	return hosts, nil
}

// openReceipts opens the audit store, and starts the index from its list of the blocks that await a receipt.
func (s *Server) openReceipts(ctx context.Context, dir datadir.Dir) (*audit.Store, error) {
	if lost := checkReceiptsKept(dir); lost != nil {
		if err := s.temporal.RaiseAlert(ctx, signals.Alert{ID: fmt.Sprintf("audit.lost.%d", time.Now().Unix()), Kind: signals.AlertStorage, Message: lost.Error()}); err != nil {
			return nil, err
		}
	}
	store, err := audit.OpenStore(dir.Path(audit.StoreFile))
	if err != nil {
		return nil, err
	}
	s.onStop(store.Close)
	awaited, _ := store.Awaited(ctx) // the recorder reports a damaged store, and a listing has most of these
	s.temporal.Index.Enable(awaited)
	s.inBackground(s.temporal.Index.Verify)
	return store, datadir.WriteFile(dir.Path(receiptsMark), nil)
}

func (s *Server) startRecorder(recorder *audit.Recorder) {
	s.onStop(func() error {
		last, cancel := context.WithTimeout(context.Background(), 10*time.Second)
		defer cancel()
		recorder.CatchUp(last)
		return nil
	})
	s.inBackground(recorder.Run)
}
