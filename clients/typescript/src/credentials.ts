// Recognises files that hold credentials, by the same patterns as `countersign files put`.

import { readFile } from "node:fs/promises";
import { sep } from "node:path";

const anyOf = (...patterns: RegExp[]): string => patterns.map((pattern) => pattern.source).join("|");

const NAME = new RegExp(
  `/(?:${anyOf(
    /\.env(?:[._-][^/]*)?|[^/]*\.(?:env|p12|pfx|jks|keystore|ppk|kdbx|tfstate(?:\.backup)?)/,
    /\.envrc|[._]netrc|\.pgpass|\.pypirc|\.htpasswd|\.git-credentials|\.vault-token|id_(?:rsa|dsa|ecdsa|ed25519)(?:_sk)?/,
    /(?:\.|application_default_)?credentials\.json|client_secret[^/]*\.json|\.?secrets\.(?:toml|ya?ml|json)/,
    /\.aws\/credentials|\.docker\/config\.json|\.kube\/config|kubeconfig|gh\/hosts\.yml|\.cargo\/credentials(?:\.toml)?/,
  )})$`,
);
const EXAMPLE = /[/._-](?:example|sample|template|dist|defaults)(?:\.env)?$/;
const TEXT = new RegExp(
  anyOf(
    /-----BEGIN [A-Z0-9 ]*PRIVATE KEY(?: BLOCK)?-----(?:\s|\\[rn])+(?:[A-Za-z0-9+/]{40}|Proc-Type:|Version:|Comment:)/,
    /^AGE-SECRET-KEY-1|^cst_[0-9a-f]{48}\s*$|^\/\/\S*:_(?:auth|authToken|password) *= *"?[^\s$"]/,
    /^\t(?:url = https?:\/\/[^\s/@:]*:[^\s/@]+@|extraheader = (?:[Aa]uthorization|AUTHORIZATION))/,
  ),
  "m",
);
/** Of a file whose contents are searched. */
const MAX_SIZE = 32 << 10;

/** Reports whether a plain file, by its absolute path, seems to hold a password, a token or a private key. */
export async function looksLikeCredential(path: string, size: number): Promise<boolean> {
  const name = path.replaceAll(sep, "/").toLowerCase();
  return (NAME.test(name) && !EXAMPLE.test(name)) || (size <= MAX_SIZE && TEXT.test(await readFile(path, "latin1")));
}
