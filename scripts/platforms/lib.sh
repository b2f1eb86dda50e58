# Shared by the scripts beside this file.
# shellcheck shell=bash

# cache keeps the disks and images. Delete it to get newer packages.
# shellcheck disable=SC2034
cache=/var/cache/countersign-platforms

cpu_of() { case $1 in amd64) echo x86_64 ;; arm64) echo aarch64 ;; esac; }

# eventually COMMAND... repeats a command until it succeeds, for ten minutes at most.
eventually() {
	local deadline=$((SECONDS + 600))
	until "$@" >/dev/null 2>&1; do
		[ $SECONDS -lt $deadline ] || { echo "Gave up waiting for: $*" >&2; "$@"; return; }
		sleep 1
	done
}

# expect PATTERN COMMAND... shows what a command prints, and fails unless that matches. Its exit code does not count.
expect() {
	local pattern=$1 output
	shift
	output=$("$@" 2>&1) || true
	printf '%s\n' "$output"
	grep -qE -- "$pattern" <<<"$output" || { echo "Expected: $pattern" >&2; return 1; }
}

# submit CODE OPTION... submits a shell block, and sets id and digest.
submit() {
	local block
	block=$(countersign submit - --lang sh --json "${@:2}" <<<"$1")
	id=$(grep -oP '^\{"id":"\K[^"]+' <<<"$block")
	digest=$(grep -oP '"digest":"\K[^"]+' <<<"$block")
}

# approve approves the block that was submitted last, with the token in $overseer.
approve() { COUNTERSIGN_TOKEN=$overseer countersign approve "$id" --digest "$digest"; }

# ends PATTERN waits for that block, whose output or ending must match.
ends() {
	countersign show "$id" --wait >/dev/null 2>&1 || true
	expect "$1" sh -c 'grep -oP "\"(status|reason|stdout)\":\"[^\"]*"' < <(countersign show "$id" --json)
}
