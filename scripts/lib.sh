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
	# apt refuses to work after an interrupted installation until this has run, and then repairs what is left.
	DEBIAN_FRONTEND=noninteractive dpkg --configure --pending >&2 || true
	DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$1" >/dev/null
}

# debian_root SUITE TARGET OPTION... makes a Debian system, as a folder or a tar archive, from this machine's mirror if it has one.
debian_root() {
	need mmdebstrap mmdebstrap
	local suite=$1 target=$2 mirror validity
	shift 2
	mirror=$(sed -n 's/^URIs: *\(.*\/debian\)\/\?$/\1/p' /etc/apt/sources.list.d/debian.sources 2>/dev/null | head -n 1)
	[ -f /usr/share/keyrings/debian-archive-keyring.gpg ] || install_package debian-archive-keyring
	# mmdebstrap does not inherit apt's settings, and a mirror that lags needs this one.
	validity=$(apt-config dump Acquire::Check-Valid-Until)
	mmdebstrap --quiet --variant=essential ${validity:+--aptopt="$validity"} --dpkgopt=force-unsafe-io \
		--dpkgopt='path-exclude=/usr/share/'{doc,man,locale}'/*' "$@" "$suite" "$target" ${mirror:+"$mirror"} >&2
}

# current_debian is the suite with Docker 28, Podman 5 and Python 3.14.
# shellcheck disable=SC2034
current_debian=forky

# tools is where .ci/run installs the linters and the temporal command.
# shellcheck disable=SC2034
tools=${XDG_CACHE_HOME:-$HOME/.cache}/countersign-tools
