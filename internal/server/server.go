// Package server assembles the two long-running commands. "countersign serve" is the door, the API, the web
// pages, the recorder and the workflows, with either its own Temporal server and host or a cluster's.
// "countersign worker" is one host of such a cluster.
package server

import (
	"context"
	"net/http"
	"os"
	"time"

	"github.com/countersign/countersign/internal/audit"
	"github.com/countersign/countersign/internal/datadir"
	"github.com/countersign/countersign/internal/door"
	"github.com/countersign/countersign/internal/fleet"
	"github.com/countersign/countersign/internal/link"
	"github.com/countersign/countersign/internal/metrics"
	"github.com/countersign/countersign/internal/stamp"
	"github.com/countersign/countersign/internal/tokens"
	"github.com/countersign/countersign/internal/web"
	"github.com/countersign/countersign/worker"
)

// Options configure a server.
type Options struct {
	Process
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
	running
}

// Start returns once the server takes requests.
func Start(ctx context.Context, o Options) (_ *Server, err error) {
	s := &Server{Server: datadir.Server{PID: os.Getpid(), Temporary: o.Temporary}}
	defer s.stopIf(&err)
	use := datadir.Alone
	if o.TemporalAddress != "" {
		use = datadir.Cluster
	}
	if err := s.lock(o.Dir, use); err != nil {
		return nil, err
	}
	ports, err := listen(o)
	if err != nil {
		return nil, err
	}
	s.onStop(ports.close)
	s.Address, s.TemporalAddress = ports.url(), ports.temporal.Addr().String()

	store := tokens.Open(o.Dir)
	if err := store.Init(); err != nil {
		return nil, err
	}
	signer, err := stamp.LoadSigner(o.Dir.Path(stamp.Folder))
	if err != nil {
		return nil, err
	}
	keyFile := o.Dir.Path(stamp.Folder, stamp.PublicFile)
	keys, err := stamp.LoadKeys(keyFile)
	if err != nil {
		return nil, err
	}

	if use == datadir.Alone {
		if s.Upstream, err = s.startEmbedded(ctx, o.Process); err == nil {
			err = s.conn.KeepHistories(ctx, o.Config.Retention.Duration)
		}
	} else {
		err = s.join(ctx, o.Process, use)
	}
	if err != nil {
		return nil, err
	}
	hosts, err := s.startWorker(ctx, s.workerOptions(o.Process, keyFile), use, signer)
	if err != nil {
		return nil, err
	}

	measured := metrics.New(s.cluster, hosts)
	gate := &door.Door{Upstream: s.conn.GRPC, Namespace: s.conn.Namespace, Signer: signer, Secrets: o.Secrets, Log: o.Log, MaxPending: o.Config.MaxPending}
	recorder := &audit.Recorder{Temporal: s.conn.Service(), Namespace: s.conn.Namespace, Signer: signer, Keys: keys, Log: o.Log, Recorded: measured.Finished}
	if err := s.startRecorder(recorder, o.Dir); err != nil {
		return nil, err
	}
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", measured.Handler())
	metrics.Health(mux, s.cluster.Check)
	handler, err := routes(mux, gate, hosts, recorder, &web.Logins{Tokens: store, Signer: signer, OwnHost: ports.ownHost})
	if err != nil {
		return nil, err
	}
	s.onStop(serve(o.Log, handler, ports.tls, ports.api, ports.temporal))
	return s, o.Dir.Announce(s.Server)
}

// startWorker starts the worker that runs the workflows, and returns the hosts that their blocks go to.
func (s *Server) startWorker(ctx context.Context, o worker.Options, use datadir.Use, signer *stamp.Signer) (hosts *fleet.Fleet, err error) {
	if use == datadir.Alone {
		if err := s.started(worker.StartAlone(ctx, o)); err != nil {
			return nil, err
		}
		return fleet.Of(s.Worker.Registration, link.Local{Host: s.Worker.Host}), nil
	}
	registry := &fleet.Registry{Cluster: o.Cluster, AllowUnsandboxed: o.AllowUnsandboxed, Log: o.Log}
	if registry.Certificate, err = signer.Certificate(); err != nil {
		return nil, err
	} else if hosts, err = registry.Open(ctx); err != nil {
		return nil, err
	}
	return hosts, s.started(worker.StartPlacing(o, hosts))
}

func (s *Server) startRecorder(recorder *audit.Recorder, dir datadir.Dir) (err error) {
	if recorder.Store, err = audit.OpenStore(dir.Path(audit.StoreFile)); err != nil {
		return err
	}
	s.onStop(func() error {
		last, cancel := context.WithTimeout(context.Background(), 10*time.Second)
		defer cancel()
		recorder.CatchUp(last)
		return recorder.Store.Close()
	})
	s.inBackground(recorder.Run)
	return nil
}
