// Package httpserver is the HTTP server that "serve" and "worker" both run, with its limits and health checks.
package httpserver

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"time"

	"go.uber.org/zap"
)

// Serve answers HTTP/1 and HTTP/2, and so gRPC, on each listener. Nil settings mean no TLS.
func Serve(log *zap.Logger, handler http.Handler, settings *tls.Config, listeners ...net.Listener) (stop func() error) {
	errorLog, _ := zap.NewStdLogAt(log.Named("http"), zap.DebugLevel)
	server := &http.Server{
		Handler: limitBodies(handler), TLSConfig: settings, ErrorLog: errorLog, Protocols: new(http.Protocols),
		ReadHeaderTimeout: StallTimeout, IdleTimeout: 2 * time.Minute, HTTP2: &http.HTTP2Config{MaxConcurrentStreams: 20_000},
	}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetHTTP2(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	for _, listener := range listeners {
		go func() {
			var err error
			if settings != nil {
				err = server.ServeTLS(listener, "", "")
			} else {
				err = server.Serve(listener)
			}
			if !errors.Is(err, http.ErrServerClosed) {
				log.Error("a listener failed", zap.Error(err))
			}
		}()
	}
	return func() error {
		ctx, cancel := context.WithTimeout(context.Background(), stopGrace)
		defer cancel()
		_ = server.Shutdown(ctx) // what is still open then is a long poll, which its client repeats
		return server.Close()
	}
}

// stopGrace lets a decision be answered when its block's end is what stops the server, as with "countersign run".
const stopGrace = time.Second

// StallTimeout is how long a request's headers may take, and its body unless the handler allows it longer.
const StallTimeout = 10 * time.Second

// limitBodies ends a request whose body does not arrive. Without it, even a refused request would keep its connection for ever.
func limitBodies(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.ContentLength != 0 {
			_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(StallTimeout)) // every protocol here supports it
		}
		next.ServeHTTP(w, r)
	})
}
