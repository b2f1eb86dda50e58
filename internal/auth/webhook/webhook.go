// Package webhook posts to the addresses that the operator has configured, with a signature if they take one.
package webhook

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"time"
)

// client follows no redirect and uses no proxy, so that only the configured endpoint hears anything.
var client = &http.Client{
	Timeout:       15 * time.Second,
	Transport:     &http.Transport{IdleConnTimeout: time.Minute},
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
}

// Refusal is an answer other than success. RetryAfter is how long it asks to be left alone for, if it does.
type Refusal struct {
	Status     int
	RetryAfter time.Duration
}

func (r *Refusal) Error() string {
	return fmt.Sprintf("it answered %d %s", r.Status, http.StatusText(r.Status))
}

// PostSigned posts JSON that is signed together with the time, so that it cannot be replayed later.
func PostSigned(ctx context.Context, address, secret string, body []byte) error {
	now := strconv.FormatInt(time.Now().Unix(), 10)
	mac := hmac.New(sha256.New, []byte(secret))
	mac.Write(append([]byte(now+"."), body...))
	return Post(ctx, address, body, http.Header{
		"Content-Type": {"application/json"}, "Countersign-Timestamp": {now}, "Countersign-Signature": {fmt.Sprintf("sha256=%x", mac.Sum(nil))},
	})
}

// Post returns errors without the address, which may be a credential.
func Post(ctx context.Context, address string, body []byte, header http.Header) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, address, bytes.NewReader(body))
	if err != nil {
		return errors.New("its URL cannot be requested")
	}
	request.Header = header
	response, err := client.Do(request)
	if urlErr, ok := errors.AsType[*url.Error](err); ok {
		return urlErr.Err
	} else if err != nil {
		return err
	}
	if response.Body.Close(); response.StatusCode/100 != 2 {
		refusal := &Refusal{Status: response.StatusCode}
		if seconds, err := strconv.ParseInt(response.Header.Get("Retry-After"), 10, 32); err == nil {
			refusal.RetryAfter = time.Duration(seconds) * time.Second
		} else if at, err := http.ParseTime(response.Header.Get("Retry-After")); err == nil {
			refusal.RetryAfter = time.Until(at)
		}
		return refusal
	}
	return nil
}
