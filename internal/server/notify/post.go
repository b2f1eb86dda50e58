package notify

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

	"github.com/countersign/countersign/internal/config"
)

// client follows no redirect and uses no proxy, so that only the configured endpoint hears anything.
var client = &http.Client{
	Timeout:       15 * time.Second,
	Transport:     &http.Transport{IdleConnTimeout: time.Minute},
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
}

// refusal is an answer other than success. retryAfter is how long it asks to be left alone for, if it does.
type refusal struct {
	status     int
	retryAfter time.Duration
}

func (r *refusal) Error() string {
	return fmt.Sprintf("it answered %d %s", r.status, http.StatusText(r.status))
}

// sign adds a signature of the body together with the time, so that it cannot be replayed later.
func sign(header http.Header, secret string, body []byte) {
	now := strconv.FormatInt(time.Now().Unix(), 10)
	mac := hmac.New(sha256.New, []byte(secret))
	mac.Write(append([]byte(now+"."), body...))
	header.Set("Countersign-Timestamp", now)
	header.Set("Countersign-Signature", fmt.Sprintf("sha256=%x", mac.Sum(nil)))
}

// post returns errors without the address, which may be a credential.
func post(ctx context.Context, to *config.Notify, body []byte, header http.Header) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, to.URL, bytes.NewReader(body))
	if err != nil {
		return errors.New("its URL cannot be requested")
	}
	if to.Secret != "" {
		sign(header, to.Secret, body)
	}
	request.Header = header
	response, err := client.Do(request)
	if urlErr, ok := errors.AsType[*url.Error](err); ok {
		return urlErr.Err
	} else if err != nil {
		return err
	}
	if response.Body.Close(); response.StatusCode/100 != 2 {
		refused := &refusal{status: response.StatusCode}
		if seconds, err := strconv.ParseInt(response.Header.Get("Retry-After"), 10, 32); err == nil {
			refused.retryAfter = time.Duration(seconds) * time.Second
		} else if at, err := http.ParseTime(response.Header.Get("Retry-After")); err == nil {
			refused.retryAfter = time.Until(at)
		}
		return refused
	}
	return nil
}
