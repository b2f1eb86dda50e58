"""Recognises files that hold credentials, by the same patterns as `countersign files put`."""

import re
from pathlib import Path

NAME = re.compile(
    r"/(?:\.env(?:[._-][^/]*)?|[^/]*\.(?:env|p12|pfx|jks|keystore|ppk|kdbx|tfstate(?:\.backup)?)|"
    r"\.envrc|[._]netrc|\.pgpass|\.pypirc|\.htpasswd|\.git-credentials|\.vault-token|"
    r"id_(?:rsa|dsa|ecdsa|ed25519)(?:_sk)?|"
    r"(?:\.|application_default_)?credentials\.json|client_secret[^/]*\.json|\.?secrets\.(?:toml|ya?ml|json)|"
    r"\.aws/credentials|\.docker/config\.json|\.kube/config|kubeconfig|gh/hosts\.yml|\.cargo/credentials(?:\.toml)?)$"
)
EXAMPLE = re.compile(r"[/._-](?:example|sample|template|dist|defaults)(?:\.env)?$")
TEXT = re.compile(
    rb"(?m)-----BEGIN [A-Z0-9 ]*PRIVATE KEY(?: BLOCK)?-----(?:\s|\\[rn])+"
    rb"(?:[A-Za-z0-9+/]{40}|Proc-Type:|Version:|Comment:)|"
    rb'^AGE-SECRET-KEY-1|\Acst_[0-9a-f]{48}\s*$|^//\S*:_(?:auth|authToken|password) *= *"?[^\s$"]|'
    rb"^\t(?:url = https?://[^\s/@:]*:[^\s/@]+@|extraheader = (?i:authorization))"
)
MAX_SIZE = 32 << 10  # of a file whose contents are searched


def looks_like_credential(path: Path) -> bool:
    """Report whether a path is a plain file that seems to hold a password, a token or a private key."""
    if path.is_symlink() or not path.is_file():
        return False
    name = path.absolute().as_posix().lower()
    if NAME.search(name) and not EXAMPLE.search(name):
        return True
    return path.stat().st_size <= MAX_SIZE and bool(TEXT.search(path.read_bytes()))
