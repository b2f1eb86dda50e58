// Package signature signs and verifies who submitted or decided a block. It does no I/O, so workflows can use it.
//
// Workflow code cannot see who sent a signal, so the door, which authenticated the caller,
// attaches a signature to the payload. Stored JSON calls a signature "stamp".
package signature

import (
	"crypto"
	"crypto/ed25519"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"strconv"
	"time"
)

// Signature says who made a statement, and when.
type Signature struct {
	Name  string    `json:"name"`
	At    time.Time `json:"at"`
	KeyID string    `json:"key_id"`
	Bytes []byte    `json:"signature"`
}

// Statement is what a signature covers. Its first field names its kind, so that a signature for one purpose cannot
// serve another.
type Statement []string

func (s Signature) message(statement Statement) []byte {
	var message []byte
	for _, field := range append([]string{"countersign stamp 1", s.KeyID, s.Name, s.At.UTC().Format(time.RFC3339Nano)}, statement...) {
		message = strconv.AppendInt(message, int64(len(field)), 10)
		message = append(append(message, ':'), field...)
	}
	return message
}

// KeyID names a public key.
func KeyID(key ed25519.PublicKey) string {
	sum := sha256.Sum256(key)
	return hex.EncodeToString(sum[:8])
}

// Signer makes signatures.
type Signer struct{ key ed25519.PrivateKey }

// NewSigner returns a Signer that uses key.
func NewSigner(key ed25519.PrivateKey) *Signer { return &Signer{key} }

// Public returns the key that verifies this signer's signatures.
func (s *Signer) Public() ed25519.PublicKey { return s.key.Public().(ed25519.PublicKey) }

// Key returns the private key, for use in TLS.
func (s *Signer) Key() crypto.Signer { return s.key }

// Sign signs a statement as made now by name.
func (s *Signer) Sign(name string, statement Statement) *Signature {
	signed := &Signature{Name: name, At: time.Now().UTC(), KeyID: KeyID(s.Public())}
	signed.Bytes = ed25519.Sign(s.key, signed.message(statement))
	return signed
}

// Keys are the trusted public keys, by ID. The zero value trusts none.
type Keys map[string]ed25519.PublicKey

// Verify returns an error unless s is a signature of the statement by a trusted key.
func (k Keys) Verify(s *Signature, statement Statement) error {
	if s == nil {
		return errors.New("it has no signature, so it did not come through Countersign's door")
	}
	key, ok := k[s.KeyID]
	if !ok {
		return fmt.Errorf("its signature was made with key %.20q, which is not trusted here", s.KeyID)
	}
	if !ed25519.Verify(key, s.message(statement), s.Bytes) {
		return errors.New("its signature does not match it")
	}
	return nil
}

// Seal adds a MAC to data that a client will hand back, so that the data cannot be changed or used for another
// purpose. It does not encrypt.
func (s *Signer) Seal(purpose string, data []byte) []byte {
	mac := hmac.New(sha256.New, s.key.Seed())
	mac.Write(Signature{}.message(Statement{"seal", purpose, string(data)}))
	return append(mac.Sum(nil), data...)
}

// Unseal returns the data that Seal bound to the same purpose.
func (s *Signer) Unseal(purpose string, sealed []byte) (data []byte, ok bool) {
	data = sealed[min(sha256.Size, len(sealed)):]
	return data, hmac.Equal(sealed, s.Seal(purpose, data))
}
