package secret

import "io"

// Writer masks a stream. It holds back what may be the start of a secret, until more comes or it is flushed.
type Writer struct {
	Set  *Set
	To   io.Writer
	held []byte
}

func (w *Writer) Write(p []byte) (int, error) {
	data := append(w.held, p...) //nolint:gocritic // its room is used again
	w.Set.Mask(data)
	ready := len(data) - w.Set.Unfinished(data)
	var err error
	if ready > 0 {
		_, err = w.To.Write(data[:ready])
	}
	w.held = append(data[:0], data[ready:]...)
	return len(p), err
}

// Flush writes what is held back. It is for a point that no secret can span.
func (w *Writer) Flush() (err error) {
	if len(w.held) > 0 {
		_, err = w.To.Write(w.held)
	}
	w.held = w.held[:0]
	return err
}
