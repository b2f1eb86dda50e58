package link

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"sync"
	"time"

	"github.com/countersign/countersign/internal/display"
)

const (
	// lowestRate is the fewest bytes a second at which an upload may arrive, since it holds its session's turn.
	lowestRate = 16 << 10
	// lingerTimeout is how long the rest of a body is waited for once it is no longer wanted. Closing the connection
	// at once could cost the sender the answer.
	lingerTimeout = time.Second
)

// receiver is a request's body that fails once it has fallen too far behind lowestRate.
// Only the time spent waiting for the sender counts, and sending faster earns no credit.
type receiver struct {
	body        io.Reader
	setDeadline func(time.Time) error
	maxLag      time.Duration

	mu  sync.Mutex
	lag time.Duration
	// end is what every later Read returns.
	end error
}

// Receive returns an upload's body, which fails if it is too slow. It must be closed. That ends a Read that is waiting,
// and keeps the HTTP server from waiting for the rest before it answers.
func Receive(w http.ResponseWriter, r *http.Request) io.ReadCloser {
	return receive(w, r, stallTimeout)
}

func receive(w http.ResponseWriter, r *http.Request, maxLag time.Duration) io.ReadCloser {
	u := &receiver{body: r.Body, setDeadline: http.NewResponseController(w).SetReadDeadline, maxLag: maxLag}
	if r.ContentLength == 0 {
		u.end = io.EOF
	}
	_ = u.setDeadline(time.Time{}) // the upload may wait long for its turn
	return u
}

func (u *receiver) Read(p []byte) (int, error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.end != nil {
		return 0, u.end
	}
	began := time.Now()
	_ = u.setDeadline(began.Add(u.maxLag - u.lag))
	u.mu.Unlock()
	n, err := u.body.Read(p)
	u.mu.Lock()
	u.lag = max(u.lag+time.Since(began)-time.Duration(n)*time.Second/lowestRate, 0)
	switch {
	case u.end != nil: // it was closed meanwhile
	case errors.Is(err, os.ErrDeadlineExceeded):
		u.end = fmt.Errorf("it fell %g seconds behind the lowest rate, which is %s a second: send it over a faster connection", u.maxLag.Seconds(), display.Bytes(lowestRate))
	case err != nil:
		u.end = err
	default:
		_ = u.setDeadline(time.Time{}) // in HTTP/2 it would pass even while the sandbox is the slow one
	}
	return n, u.end
}

func (u *receiver) Close() error {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.end != nil {
		return nil
	}
	u.end = io.ErrClosedPipe
	return u.setDeadline(time.Now().Add(lingerTimeout))
}
