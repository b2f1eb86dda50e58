package server

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/countersign/countersign/internal/datadir"
	"github.com/countersign/countersign/internal/link"
	"github.com/countersign/countersign/internal/metrics"
	"github.com/countersign/countersign/internal/stamp"
	"github.com/countersign/countersign/internal/wire"
	"github.com/countersign/countersign/worker"
)

// renewInterval is how often a host makes sure that it is registered, and so that it can reach Temporal.
const renewInterval = 5 * time.Second

// HostOptions configure one host of a cluster.
type HostOptions struct {
	Process
	// Keys is a file of the server's public keys.
	Keys string
	// Listen is where the host takes the server's connections. Advertise is where the server makes them, if that differs.
	Listen, Advertise string
}

// Host is a running "countersign worker".
type Host struct {
	running
	wire.Registration

	dir datadir.Dir
	log *zap.Logger
	// cutOff is set while the host cannot reach Temporal.
	cutOff atomic.Bool
}

// StartHost returns once the host is registered, and takes work.
func StartHost(ctx context.Context, o HostOptions) (_ *Host, err error) {
	h := &Host{dir: o.Dir, log: o.Log}
	defer h.stopIf(&err)
	if stamp.HasSigner(o.Dir.Path(stamp.Folder)) {
		return nil, fmt.Errorf("%s holds a server's private key, which a worker must never have: name a directory of its own with --data", o.Dir)
	} else if o.Keys == "" {
		return nil, errors.New("--keys is needed, to verify approvals: save what `countersign key public` prints on the server, and name that file")
	} else if _, err := stamp.LoadKeys(o.Keys); err != nil {
		return nil, fmt.Errorf("--keys: %w", err)
	} else if err := h.lock(o.Dir, datadir.Worker); err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", o.Listen)
	if err != nil {
		return nil, fmt.Errorf("%w: choose another address with --listen (port 0 takes a free one)", err)
	}
	h.onStop(func() error { listener.Close(); return nil })
	address, err := advertised(o.Advertise, listener.Addr().(*net.TCPAddr))
	if err != nil {
		return nil, err
	} else if err := h.join(ctx, o.Process, datadir.Worker); err != nil {
		return nil, err
	} else if err := h.started(worker.StartHost(ctx, h.workerOptions(o.Process, o.Keys))); err != nil {
		return nil, err
	}
	h.Registration = h.Worker.Registration
	h.Address = address

	settings, err := link.ServerTLS(h.Worker.Host.Ledger.Identity)
	if err != nil {
		return nil, err
	}
	mux := http.NewServeMux()
	mux.Handle("/link/", link.Handler(reporting{link.Local{Host: h.Worker.Host}, h}, stamp.KeyFile(o.Keys)))
	metrics.Health(mux, func(context.Context) error { return h.ready() })
	h.onStop(serve(o.Log, mux, settings, listener))
	if err := h.cluster.Register(ctx, h.Registration); err != nil {
		return nil, err
	}
	h.inBackground(h.stayRegistered)
	return h, nil
}

// advertised completes the address at which the server is to reach a listener.
func advertised(given string, listening *net.TCPAddr) (string, error) {
	name, port, err := net.SplitHostPort(given)
	if err != nil {
		name, port = given, strconv.Itoa(listening.Port)
	}
	if given == "" {
		name = listening.IP.String()
	}
	address := net.JoinHostPort(name, port)
	if net.ParseIP(name).IsUnspecified() {
		return "", fmt.Errorf("the server cannot dial %s: add --advertise with this machine's name or address", address)
	} else if u, err := url.Parse("https://" + address); err != nil || u.Host != address || name == "" || port == "" || strings.Contains(name, ":") && net.ParseIP(name) == nil {
		return "", fmt.Errorf("--advertise %.100q is not a host or host:port: give one such as worker1.example.com:8250", given)
	}
	return address, nil
}

func (h *Host) ready() error {
	if h.cutOff.Load() {
		return errors.New("its worker cannot reach Temporal")
	}
	return nil
}

// reporting adds to a host's status what only its process knows.
type reporting struct {
	link.Local
	process *Host
}

func (r reporting) Status(ctx context.Context) (link.Status, error) {
	status, err := r.Local.Status(ctx)
	status.Draining = draining(r.process.dir)
	if problem := r.process.ready(); problem != nil {
		status.Problem = problem.Error()
	}
	return status, err
}

// stayRegistered renews the host's registration until the process stops, or the host has drained.
func (h *Host) stayRegistered(life context.Context) {
	var emptySince time.Time
	for renewed, ticker := time.Now(), time.Tick(time.Second); ; {
		select {
		case <-ticker:
		case <-life.Done():
			return
		}
		ctx, cancel := context.WithTimeout(life, renewInterval)
		if h.cutOff.Load() || time.Since(renewed) > renewInterval {
			err := h.cluster.Register(ctx, h.Registration)
			if err == nil && h.cutOff.Load() { // Temporal may have come back from a backup
				err = h.cluster.WakeStarted(ctx, h.ID, h.Worker.Host.Started)
			}
			if renewed = time.Now(); !h.cutOff.Swap(err != nil) && err != nil && life.Err() == nil {
				h.log.Warn("the host cannot reach Temporal", zap.Error(err))
			}
		}
		drained := h.drain(ctx, &emptySince)
		if cancel(); drained {
			return
		}
	}
}
