# Shared by the scripts beside this file.
# shellcheck shell=bash

say() { printf '%s\n' "$*" >&2; }
die() { say "$*"; exit 1; }

# can_install succeeds for root on Debian or Ubuntu.
can_install() {
	[ "$(id -u)" = 0 ] && command -v apt-get >/dev/null && grep -qsiE '^ID(_LIKE)?=.*(debian|ubuntu)' /etc/os-release
}

# need COMMAND PACKAGE installs the package if the command is missing.
need() { command -v "$1" >/dev/null || install_package "$2"; }

install_package() {
	can_install || die "The package $1 is needed: install it and try again."
	say "Installing $1."
	[ -n "${apt_updated:-}" ] || apt-get update -qq >&2 || say "Some package lists could not be updated."
	apt_updated=1
	DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$1" >/dev/null
}

# tools is where .ci/run installs the linters and the temporal command.
# shellcheck disable=SC2034
tools=${XDG_CACHE_HOME:-$HOME/.cache}/countersign-tools
