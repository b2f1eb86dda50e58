package cli

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

// The Python client has the same patterns, and testdata/credentials.json holds both to the same cases.
var (
	// credentialName matches the end of a file's whole path, in lower case.
	credentialName = regexp.MustCompile(`/(?:\.env(?:[._-][^/]*)?|[^/]*\.(?:env|p12|pfx|jks|keystore|ppk|kdbx|tfstate(?:\.backup)?)|` +
		`\.envrc|[._]netrc|\.pgpass|\.pypirc|\.htpasswd|\.git-credentials|\.vault-token|id_(?:rsa|dsa|ecdsa|ed25519)(?:_sk)?|` +
		`(?:\.|application_default_)?credentials\.json|client_secret[^/]*\.json|\.?secrets\.(?:toml|ya?ml|json)|` +
		`\.aws/credentials|\.docker/config\.json|\.kube/config|kubeconfig|gh/hosts\.yml|\.cargo/credentials(?:\.toml)?)$`)
	// exampleName matches a file that only shows how to write such a file.
	exampleName = regexp.MustCompile(`[/._-](?:example|sample|template|dist|defaults)(?:\.env)?$`)
	// credentialText matches a private key, by itself or in JSON, a token of Countersign's, and a login as npm or git stores it.
	credentialText = regexp.MustCompile(`(?m)-----BEGIN [A-Z0-9 ]*PRIVATE KEY(?: BLOCK)?-----(?:\s|\\[rn])+(?:[A-Za-z0-9+/]{40}|Proc-Type:|Version:|Comment:)|` +
		`^AGE-SECRET-KEY-1|\Acst_[0-9a-f]{48}\s*$|^//\S*:_(?:auth|authToken|password) *= *"?[^\s$"]|` +
		`^\t(?:url = https?://[^\s/@:]*:[^\s/@]+@|extraheader = (?i:authorization))`)
)

// maxCredentialSize is the largest file whose contents are searched. Keys are small.
const maxCredentialSize = 32 << 10

// looksLikeCredential reports whether a local file seems to hold a password, a token or a private key.
func looksLikeCredential(local string, size int64) bool {
	whole, _ := filepath.Abs(local) // it fails only with no working directory, when the file cannot be read either
	if name := strings.ToLower(filepath.ToSlash(whole)); credentialName.MatchString(name) && !exampleName.MatchString(name) {
		return true
	} else if size > maxCredentialSize {
		return false
	}
	data, _ := os.ReadFile(local) // the upload reports a file that cannot be read
	return mayHoldCredential(string(data)) && credentialText.Match(data)
}

// mayHoldCredential is a test that nearly every file fails, and that is far quicker than credentialText.
func mayHoldCredential(text string) bool {
	for _, mark := range []string{"PRIVATE KEY", "AGE-SECRET", "cst_", "_auth", "_password", "\turl = ", "\textraheader"} {
		if strings.Contains(text, mark) {
			return true
		}
	}
	return false
}
