package auth

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/countersign/countersign/internal/auth/signature"
)

var approval = signature.Statement{"approve", "b1", "digest"}

func signerIn(t *testing.T, dir string) (*signature.Signer, signature.Keys) {
	t.Helper()
	signer, err := LoadSigner(dir)
	require.NoError(t, err)
	keys, err := LoadKeys(filepath.Join(dir, PublicKeysFile))
	require.NoError(t, err)
	return signer, keys
}

func TestVerify(t *testing.T) {
	signer, keys := signerIn(t, t.TempDir())
	data, err := json.Marshal(signer.Sign("ann", approval))
	require.NoError(t, err)
	var s signature.Signature
	require.NoError(t, json.Unmarshal(data, &s))
	s.At = s.At.In(time.FixedZone("", 3600))
	require.NoError(t, keys.Verify(&s, approval))

	for name, tamper := range map[string]func(*signature.Signature){
		"name":         func(s *signature.Signature) { s.Name = "bob" },
		"time":         func(s *signature.Signature) { s.At = s.At.Add(1) },
		"key":          func(s *signature.Signature) { s.KeyID = "other" },
		"signature":    func(s *signature.Signature) { s.Bytes[0] ^= 1 },
		"no signature": func(s *signature.Signature) { s.Bytes = nil },
	} {
		changed := s
		changed.Bytes = slices.Clone(s.Bytes)
		tamper(&changed)
		require.Error(t, keys.Verify(&changed, approval), name)
	}
	for _, other := range []signature.Statement{{"deny", "b1", "digest"}, {"approve", "b", "1digest"}, {"approve", "b1", "digest", ""}, nil} {
		require.ErrorContains(t, keys.Verify(&s, other), "does not match")
	}
	require.ErrorContains(t, keys.Verify(nil, approval), "no signature")
	require.ErrorContains(t, signature.Keys(nil).Verify(&s, approval), "not trusted")
}

func TestRotationKeepsOldKeys(t *testing.T) {
	dir := t.TempDir()
	old, _ := signerIn(t, dir)
	// An editor may drop the last line end.
	public, err := os.ReadFile(filepath.Join(dir, PublicKeysFile))
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(dir, PublicKeysFile), bytes.TrimSpace(public), 0o600))

	rotated, err := RotateKey(dir)
	require.NoError(t, err)
	loaded, keys := signerIn(t, dir)
	require.Equal(t, rotated.Public(), loaded.Public())
	require.Len(t, keys, 2)
	require.NoError(t, keys.Verify(old.Sign("ann", approval), approval))
	require.NoError(t, keys.Verify(loaded.Sign("ann", approval), approval))
}

func TestKeyFilesAreReadAsEditorsSaveThem(t *testing.T) {
	dir := t.TempDir()
	signerIn(t, dir)
	_, err := RotateKey(dir)
	require.NoError(t, err)
	_, want := signerIn(t, dir)
	clean, err := os.ReadFile(filepath.Join(dir, PublicKeysFile))
	require.NoError(t, err)
	for _, text := range []string{"\ufeff" + string(clean), strings.ReplaceAll(string(clean), "\n", "\r\n"), strings.TrimSpace(string(clean))} {
		path := filepath.Join(t.TempDir(), "keys")
		require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
		keys, err := LoadKeys(path)
		require.NoError(t, err)
		require.Equal(t, want, keys)
	}
}

func TestWrongKeyFilesAreRefused(t *testing.T) {
	dir := t.TempDir()
	signerIn(t, dir)
	path := filepath.Join(dir, privateFile)
	_, err := LoadKeys(path)
	require.ErrorContains(t, err, "not an Ed25519 public key")

	require.NoError(t, os.WriteFile(path, []byte("damaged"), 0o600))
	_, err = LoadSigner(dir)
	require.ErrorContains(t, err, "not an Ed25519 private key")
	_, err = LoadKeys(path)
	require.ErrorContains(t, err, "no public key")
}

func TestSeal(t *testing.T) {
	signer, _ := signerIn(t, t.TempDir())
	other, _ := signerIn(t, t.TempDir())
	sealed := signer.Seal("page", []byte("data"))
	data, ok := signer.Unseal("page", sealed)
	require.True(t, ok)
	require.Equal(t, "data", string(data))

	for name, bad := range map[string][]byte{
		"another purpose": signer.Seal("list", []byte("data")),
		"another key":     other.Seal("page", []byte("data")),
		"longer":          append(slices.Clone(sealed), 'x'),
		"shorter":         sealed[:10],
		"empty":           nil,
	} {
		_, ok := signer.Unseal("page", bad)
		require.False(t, ok, name)
	}
}
