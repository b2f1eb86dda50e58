package client

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

// Error is a refusal or failure, worded for a person.
type Error struct {
	Code    codes.Code
	Message string
	// unreachable means that the server itself did not answer.
	unreachable bool
}

func (e *Error) Error() string { return e.Message }

// GRPCStatus lets status.Code read the error.
func (e *Error) GRPCStatus() *status.Status { return status.New(e.Code, e.Message) }

func errorf(code codes.Code, format string, args ...any) error {
	return &Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

// connection sends a client's token with each call, and words the errors for a person.
type connection struct {
	grpc.ClientConnInterface
	client *Client
}

func (c connection) Invoke(ctx context.Context, method string, request, reply any, options ...grpc.CallOption) error {
	remote := c.client.http != nil
	if remote {
		ctx = metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+c.client.token)
	}
	err := c.ClientConnInterface.Invoke(ctx, method, request, reply, options...)
	s := status.Convert(err)
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case s.Code() == codes.Unavailable && remote:
		if unreachable := c.client.checkReachable(ctx); unreachable != nil {
			return unreachable
		}
	}
	return &Error{Code: s.Code(), Message: s.Message()}
}

// checkReachable says why the server cannot be reached, or returns nil. It asks over HTTP, since gRPC gives such causes only as text.
func (c *Client) checkReachable(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, c.Address()+"/healthz", nil)
	if err != nil {
		return err
	}
	response, err := c.http.Do(request)
	if err != nil {
		return unreachable(err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return noAnswer(response.Status, "check that `countersign serve` is running, and that the address starts with https:// if it has a certificate")
	}
	return nil
}

// unreachable words the failure of an HTTP request that got no answer.
func unreachable(err error) error {
	if wrapper, ok := errors.AsType[*url.Error](err); ok {
		err = wrapper.Err
	}
	advice := "check that `countersign serve` is running"
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		advice = "name the certificate that vouches for it in COUNTERSIGN_CA"
	}
	return noAnswer(err.Error(), advice)
}

func noAnswer(cause, advice string) error {
	return &Error{Code: codes.Unavailable, Message: "the server does not answer (" + cause + "): " + advice, unreachable: true}
}
