package server

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"
	"sync"

	"go.uber.org/zap"

	"github.com/countersign/countersign/internal/datadir"
	"github.com/countersign/countersign/internal/temporal"
	"github.com/countersign/countersign/internal/temporal/embedded"
)

func (s *Server) onStop(stop func() error) { s.stops = append(s.stops, stop) }

// Stop stops the server's parts. Waiting blocks go on waiting, and running ones are collected by the next start.
func (s *Server) Stop() (err error) {
	for _, stop := range slices.Backward(s.stops) {
		err = errors.Join(err, stop())
	}
	s.stops = nil
	return err
}

// Wait returns once ctx has ended, or the worker has failed. Until then, each hangup reloads the configuration.
func (s *Server) Wait(ctx context.Context, hangups <-chan os.Signal) error {
	for {
		select {
		case <-hangups:
			_, _ = s.settings.Reload(ctx, "local:SIGHUP") // it is logged
		case err := <-s.ended:
			return err
		case <-ctx.Done():
			return nil
		}
	}
}

// inBackground runs a loop until the server stops.
func (s *Server) inBackground(loop func(context.Context)) {
	stop := inBackground(loop)
	s.onStop(func() error { stop(); return nil })
}

func inBackground(loop func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var done sync.WaitGroup
	done.Go(func() { loop(ctx) })
	return func() { cancel(); done.Wait() }
}

// fail ends Wait.
func (s *Server) fail(why error) {
	select {
	case s.ended <- why:
	default:
	}
}

func (s *Server) lock(dir datadir.Dir, use datadir.Use) error {
	unlock, err := dir.LockFor(use)
	if err != nil {
		return err
	}
	s.onStop(func() error { unlock(); return nil })
	return checkPresent(dir, use)
}

func (s *Server) connect(ctx context.Context, target temporal.Target, log *zap.Logger) (err error) {
	if s.temporal, err = temporal.Dial(ctx, target, log); err == nil {
		s.onStop(s.temporal.Close)
	}
	return err
}

// startEmbedded starts the embedded Temporal server, and connects to it.
func (s *Server) startEmbedded(ctx context.Context, o Options) error {
	own, err := embedded.Start(o.Dir.Path(embedded.Folder), o.Config.Retention.Duration, o.Log)
	if err != nil {
		return cmp.Or(errors.Join(CheckStorage(ctx, o.Dir)...), err)
	}
	s.onStop(own.Stop)
	s.Upstream = own.Address
	return s.connect(ctx, temporal.Target{Address: own.Address, Namespace: embedded.Namespace, TLS: own.TLS}, o.Log)
}

// joinCluster connects to a cluster and, only once that has worked, dedicates the data directory to it.
func (s *Server) joinCluster(ctx context.Context, o Options) (err error) {
	if s.temporal, err = temporal.Join(ctx, o.TemporalAddress, o.Secrets, o.Log); err != nil {
		return err
	}
	s.onStop(s.temporal.Close)
	if err := o.Dir.Dedicate(datadir.Cluster); err != nil {
		return err
	}
	return o.Dir.Bind(datadir.Binding{Namespace: s.temporal.NamespaceID})
}
