// Package apierror is the errors that reach a caller. Each has a gRPC code, whichever protocol carries it.
package apierror

import (
	"fmt"
	"net/http"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// Error is a refusal or failure, worded for a person. Unlike gRPC's own, its text is only its message.
type Error struct {
	Code    codes.Code
	Message string
}

func (e *Error) Error() string { return e.Message }

// GRPCStatus lets status.Code read the error.
func (e *Error) GRPCStatus() *status.Status { return status.New(e.Code, e.Message) }

// New returns an [Error].
func New(code codes.Code, format string, args ...any) error {
	return &Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

// Invalid is the error for a request that could never succeed.
func Invalid(format string, args ...any) error { return New(codes.InvalidArgument, format, args...) }

// Conflict is the error for a request that cannot succeed as things stand.
func Conflict(format string, args ...any) error {
	return New(codes.FailedPrecondition, format, args...)
}

// NotFound is the error for a name that the caller knows nothing by.
func NotFound(format string, args ...any) error { return New(codes.NotFound, format, args...) }

// Message is an error's text, without the prefix that gRPC gives its own.
func Message(err error) string { return status.Convert(err).Message() }

// IsNotFound reports whether an error has the code of [NotFound].
func IsNotFound(err error) bool { return status.Code(err) == codes.NotFound }

// IsConflict reports whether an error has the code of [Conflict].
func IsConflict(err error) bool { return status.Code(err) == codes.FailedPrecondition }

// IsTransient reports whether an error is of the kind that a restart or a busy moment causes.
func IsTransient(err error) bool {
	switch status.Code(err) {
	case codes.Unavailable, codes.DeadlineExceeded, codes.Canceled, codes.ResourceExhausted, codes.Internal:
		return true
	default:
		return false
	}
}

var httpStatuses = map[codes.Code]int{
	codes.InvalidArgument:    http.StatusBadRequest,
	codes.Unauthenticated:    http.StatusUnauthorized,
	codes.PermissionDenied:   http.StatusForbidden,
	codes.NotFound:           http.StatusNotFound,
	codes.Unimplemented:      http.StatusMethodNotAllowed,
	codes.FailedPrecondition: http.StatusConflict,
	codes.OutOfRange:         http.StatusRequestEntityTooLarge,
	codes.ResourceExhausted:  http.StatusTooManyRequests,
	codes.Unavailable:        http.StatusServiceUnavailable,
}

// HTTPStatus returns the status with which to answer an error. It is 500 for one that no caller should meet.
func HTTPStatus(err error) int {
	if known, ok := httpStatuses[status.Code(err)]; ok {
		return known
	} else if IsTransient(err) {
		return http.StatusServiceUnavailable
	}
	return http.StatusInternalServerError
}

// FromHTTP undoes [HTTPStatus]. A gateway's failure counts as the server being away.
func FromHTTP(httpStatus int, message string) error {
	for code, known := range httpStatuses {
		if known == httpStatus {
			return &Error{Code: code, Message: message}
		}
	}
	if httpStatus == http.StatusBadGateway || httpStatus == http.StatusGatewayTimeout {
		return &Error{Code: codes.Unavailable, Message: message}
	}
	return &Error{Code: codes.Unknown, Message: message}
}
