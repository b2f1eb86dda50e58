// Package server assembles "countersign serve": Temporal, the door, the API, the web pages, the recorder and a worker in one process.
package server

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	namespacepb "go.temporal.io/api/namespace/v1"
	"go.temporal.io/api/workflowservice/v1"
	sdkclient "go.temporal.io/sdk/client"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/countersign/countersign/internal/audit"
	"github.com/countersign/countersign/internal/config"
	"github.com/countersign/countersign/internal/datadir"
	"github.com/countersign/countersign/internal/door"
	"github.com/countersign/countersign/internal/embedded"
	"github.com/countersign/countersign/internal/host"
	"github.com/countersign/countersign/internal/logging"
	"github.com/countersign/countersign/internal/secret"
	"github.com/countersign/countersign/internal/stamp"
	"github.com/countersign/countersign/internal/tokens"
	"github.com/countersign/countersign/internal/web"
	"github.com/countersign/countersign/worker"
)

// Options configure a server.
type Options struct {
	Dir    datadir.Dir
	Config *config.Config
	// Listen and TemporalListen are host:port. Both ports speak both protocols.
	Listen, TemporalListen string
	// TLSCert and TLSKey are PEM files. Without them the server listens on loopback only.
	TLSCert, TLSKey  string
	AllowUnsandboxed bool
	// Temporary marks a server that belongs to one "countersign run".
	Temporary bool
	Secrets   *secret.Set
	Log       *zap.Logger
}

// Server is a running server.
type Server struct {
	datadir.Server
	Host *host.Host
	// stops undo the start, and are run last to first.
	stops []func() error
}

// Start returns once the server takes requests.
func Start(ctx context.Context, o Options) (_ *Server, err error) {
	s := &Server{Server: datadir.Server{PID: os.Getpid(), Temporary: o.Temporary}}
	defer func() {
		if err != nil {
			err = errors.Join(err, s.Stop())
		}
	}()
	unlock, err := o.Dir.Lock()
	if err != nil {
		return nil, err
	}
	s.onStop(func() error { unlock(); return nil })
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
	signer, err := stamp.LoadSigner(o.Dir.Path("keys"))
	if err != nil {
		return nil, err
	}
	keys, err := stamp.LoadKeys(o.Dir.Path("keys", stamp.PublicFile))
	if err != nil {
		return nil, err
	}
	o.Secrets.Add(o.Config.Webhook.Secret)

	upstream, temporal, err := s.startTemporal(ctx, o)
	if err != nil {
		return nil, err
	}
	w, err := worker.Start(worker.Options{Client: temporal, Config: o.Config, Dir: o.Dir, Keys: keys, Secrets: o.Secrets, Log: o.Log, AllowUnsandboxed: o.AllowUnsandboxed})
	if err != nil {
		return nil, err
	}
	s.Host = w.Host
	s.onStop(w.Stop)

	gate := &door.Door{Upstream: upstream, Namespace: embedded.Namespace, Signer: signer, Secrets: o.Secrets, Log: o.Log, MaxPending: o.Config.MaxPending}
	recorder := &audit.Recorder{Temporal: workflowservice.NewWorkflowServiceClient(upstream), Namespace: embedded.Namespace, Signer: signer, Keys: keys, Log: o.Log}
	if err := s.startRecorder(recorder, o.Dir); err != nil {
		return nil, err
	}
	handler, err := routes(gate, w.Host, recorder, &web.Logins{Tokens: store, Signer: signer, OwnHost: ports.ownHost})
	if err != nil {
		return nil, err
	}
	s.onStop(ports.serve(o.Log, handler))
	return s, o.Dir.Announce(s.Server)
}

func (s *Server) startRecorder(recorder *audit.Recorder, dir datadir.Dir) (err error) {
	if recorder.Store, err = audit.OpenStore(dir.Path(audit.StoreFile)); err != nil {
		return err
	}
	ctx, stop := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { recorder.Run(ctx) })
	s.onStop(func() error {
		stop()
		running.Wait()
		last, cancel := context.WithTimeout(context.Background(), 10*time.Second)
		defer cancel()
		recorder.CatchUp(last)
		return recorder.Store.Close()
	})
	return nil
}

// startTemporal starts the embedded server, and returns a connection for the door and a client for the worker.
func (s *Server) startTemporal(ctx context.Context, o Options) (*grpc.ClientConn, sdkclient.Client, error) {
	temporal, err := embedded.Start(o.Dir.Path("temporal"), o.Config.Retention.Duration, o.Log)
	if err != nil {
		return nil, nil, err
	}
	s.onStop(temporal.Stop)
	s.Upstream = temporal.Address
	upstream, err := grpc.NewClient("passthrough:///"+temporal.Address, grpc.WithTransportCredentials(credentials.NewTLS(temporal.TLS)),
		grpc.WithNoProxy(), grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(64<<20)))
	if err != nil {
		return nil, nil, err
	}
	s.onStop(upstream.Close)
	if err := keepHistories(ctx, workflowservice.NewWorkflowServiceClient(upstream), o.Config.Retention.Duration); err != nil {
		return nil, nil, fmt.Errorf("set how long Temporal keeps histories: %w", err)
	}
	sdk, err := sdkclient.DialContext(ctx, sdkclient.Options{
		HostPort: temporal.Address, Namespace: embedded.Namespace, Identity: "countersign", Logger: logging.SDK(o.Log),
		ConnectionOptions: sdkclient.ConnectionOptions{TLS: temporal.TLS}, WorkerHeartbeatInterval: -1,
	})
	if err != nil {
		return nil, nil, fmt.Errorf("connect to the embedded Temporal server: %w", err)
	}
	s.onStop(func() error { sdk.Close(); return nil })
	return upstream, sdk, nil
}

// keepHistories applies a retention that has changed since the namespace was made.
func keepHistories(ctx context.Context, service workflowservice.WorkflowServiceClient, retention time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	namespace, err := service.DescribeNamespace(ctx, &workflowservice.DescribeNamespaceRequest{Namespace: embedded.Namespace}, grpc.WaitForReady(true))
	if err != nil || namespace.GetConfig().GetWorkflowExecutionRetentionTtl().AsDuration() == retention {
		return err
	}
	_, err = service.UpdateNamespace(ctx, &workflowservice.UpdateNamespaceRequest{
		Namespace: embedded.Namespace, Config: &namespacepb.NamespaceConfig{WorkflowExecutionRetentionTtl: durationpb.New(retention)},
	})
	return err
}

func (s *Server) onStop(stop func() error) { s.stops = append(s.stops, stop) }

// Stop stops the server. Waiting blocks go on waiting, and running ones are collected by the next start.
func (s *Server) Stop() (err error) {
	for _, stop := range slices.Backward(s.stops) {
		err = errors.Join(err, stop())
	}
	s.stops = nil
	return err
}
