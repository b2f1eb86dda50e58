package auth

import (
	"bytes"
	"crypto/ed25519"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/countersign/countersign/internal/auth/signature"
	"github.com/countersign/countersign/internal/datadir"
)

// KeyFolder is the key folder's name in the data directory.
const KeyFolder = "keys"

// The files in a key folder. The public one holds every key that ever signed.
const (
	privateFile    = "signing.key"
	PublicKeysFile = "public.pem"
)

// LoadSigner reads the signing key in dir, making one if there is none.
func LoadSigner(dir string) (*signature.Signer, error) {
	path := filepath.Join(dir, privateFile)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return RotateKey(dir)
	}
	if err != nil {
		return nil, err
	}
	if block, _ := pem.Decode(data); block != nil {
		parsed, _ := x509.ParsePKCS8PrivateKey(block.Bytes)
		if key, ok := parsed.(ed25519.PrivateKey); ok {
			return signature.NewSigner(key), nil
		}
	}
	return nil, fmt.Errorf("%s is not an Ed25519 private key: restore it from a backup", path)
}

// RotateKey replaces the signing key in dir. Older public keys stay, so older signatures still verify.
func RotateKey(dir string) (*signature.Signer, error) {
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, err
	}
	publicDER, err := x509.MarshalPKIXPublicKey(public)
	if err != nil {
		return nil, err
	}
	privateDER, err := x509.MarshalPKCS8PrivateKey(private)
	if err != nil {
		return nil, err
	}
	known, err := os.ReadFile(filepath.Join(dir, PublicKeysFile))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	if len(known) > 0 && !bytes.HasSuffix(known, []byte("\n")) {
		known = append(known, '\n') // two keys that share a line are both unreadable
	}
	// The public half goes first: a key must never sign before it can be verified.
	known = append(known, pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: publicDER})...)
	if err := datadir.WriteFile(filepath.Join(dir, PublicKeysFile), known); err != nil {
		return nil, err
	}
	err = datadir.WriteFile(filepath.Join(dir, privateFile), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: privateDER}))
	return signature.NewSigner(private), err
}

// HasSigner reports whether dir holds a signing key.
func HasSigner(dir string) bool {
	_, err := os.Lstat(filepath.Join(dir, privateFile))
	return err == nil
}

// KeyFile is the path of a file of public keys. It is read at each use, so a rotation needs no restart.
type KeyFile string

// Verify is [signature.Keys.Verify] with the keys that the file holds now.
func (f KeyFile) Verify(s *signature.Signature, statement signature.Statement) error {
	keys, err := LoadKeys(string(f))
	if err != nil {
		return err
	}
	return keys.Verify(s, statement)
}

// LoadKeys reads a file of PEM public keys.
func LoadKeys(path string) (signature.Keys, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("read the public keys: %w", err)
	}
	keys := signature.Keys{}
	// An editor's byte order mark would hide the first key.
	for block, rest := pem.Decode(bytes.ReplaceAll(data, []byte("\ufeff"), nil)); block != nil; block, rest = pem.Decode(rest) {
		parsed, _ := x509.ParsePKIXPublicKey(block.Bytes)
		key, ok := parsed.(ed25519.PublicKey)
		if !ok {
			return nil, fmt.Errorf("%s holds a %q that is not an Ed25519 public key: use the server's keys/%s", path, block.Type, PublicKeysFile)
		}
		keys[signature.KeyID(key)] = key
	}
	if len(keys) == 0 {
		return nil, fmt.Errorf("%s holds no public key: use the server's keys/%s", path, PublicKeysFile)
	}
	return keys, nil
}
