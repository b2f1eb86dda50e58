"""Finding the server, and making one request of it.

This uses http.client and not urllib, which would follow redirects and obey proxy variables with the token in hand.
"""

import contextlib
import http.client
import ipaddress
import json
import os
import re
import socket
import ssl
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO
from urllib.parse import SplitResult, urlsplit

from ._types import Error

StrPath = str | os.PathLike[str]

CONNECT_TIMEOUT = 10
CHUNK = 1 << 16


class Unreachable(Error):
    """There was no whole answer. `sent` says whether the server may have had the request."""

    def __init__(self, message: str, sent: bool = False) -> None:
        super().__init__(message)
        self.sent = sent


class Interrupt:
    """Lets another thread end a call that is blocked on the network, or between attempts."""

    def __init__(self) -> None:
        self.event = threading.Event()
        self.socket: socket.socket | None = None

    def fire(self) -> None:
        self.event.set()
        if self.socket:
            with contextlib.suppress(OSError):
                socket.socket.shutdown(self.socket, socket.SHUT_RDWR)  # beneath TLS, which the other thread is using

    def watch(self, sock: socket.socket) -> None:
        self.socket = sock
        if self.event.is_set():
            raise Error("the call was cancelled")


class Transport:
    def __init__(self, address: str | None, token: str | None, ca: StrPath | None, data: StrPath | None) -> None:
        address = address or os.environ.get("COUNTERSIGN_ADDRESS")
        token = (token or os.environ.get("COUNTERSIGN_TOKEN", "")).strip()
        ca = ca or os.environ.get("COUNTERSIGN_CA")
        data = data or os.environ.get("COUNTERSIGN_DATA")
        self._url = parse_address(address) if address else None
        self._token = token and check_token(token)
        self._data = Path(data).absolute() if data else None
        self.reached = False  # whether the server has ever taken a connection
        try:
            self._tls = ssl.create_default_context(cafile=ca) if ca else None
        except OSError:
            raise Error(f"{ca} is not a readable PEM file of certificates") from None

    def data(self) -> Path:
        if self._data:
            return self._data
        base = Path(os.environ.get("XDG_DATA_HOME", ""))
        return (base if base.is_absolute() else Path.home() / ".local" / "share") / "countersign"

    def url(self) -> SplitResult:
        """Look the server up afresh, since a restart may give it another port."""
        if self._url:
            return self._url
        data = self.data()
        with contextlib.suppress(OSError, ValueError, KeyError):
            address = json.loads((data / "server.json").read_bytes())["address"]
            if is_locked(data / "lock"):  # after a crash the file remains, and its port may be anyone's
                return parse_address(address)
        raise Unreachable(
            f"no server is running on {data}: start one with `countersign serve`, or set COUNTERSIGN_ADDRESS"
        )

    def token(self) -> str:
        if self._token:
            return self._token
        path = self.data() / "tokens" / "orchestrator"
        try:
            return check_token(path.read_text(errors="replace").strip())
        except OSError as error:
            raise Error(f"cannot read {path} ({error.strerror}): set COUNTERSIGN_TOKEN") from None

    def request(
        self,
        method: str,
        path: str,
        headers: dict[str, str],
        body: bytes | BinaryIO | None,
        timeout: float | None,
        interrupt: Interrupt,
        answered: dict[str, str] | None = None,
    ) -> Iterator[bytes]:
        """Yield the body of a successful answer, piece by piece. Its headers go into `answered`, in lower case."""
        url = self.url()
        headers = {**headers, "Authorization": "Bearer " + self.token()}
        connection: http.client.HTTPConnection
        if url.scheme == "https":
            self._tls = self._tls or ssl.create_default_context()
            connection = http.client.HTTPSConnection(url.netloc, timeout=CONNECT_TIMEOUT, context=self._tls)
        else:
            connection = http.client.HTTPConnection(url.netloc, timeout=CONNECT_TIMEOUT)
        connection.blocksize = CHUNK
        sent = False
        try:
            connection.connect()
            interrupt.watch(connection.sock)
            connection.sock.settimeout(timeout)
            connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            self.reached = sent = True
            # A server that refuses a large body hangs up on it, and its answer says why.
            with contextlib.suppress(ConnectionError, ssl.SSLEOFError):
                connection.request(method, path, body, headers)
            with connection.getresponse() as response:
                if response.status != 200:
                    raise refusal(response)
                if answered is not None:
                    answered.update((name.lower(), value) for name, value in response.getheaders())
                while chunk := response.read(CHUNK):
                    yield chunk
                if response.length:  # read(n) takes a short body for a whole one
                    raise http.client.HTTPException("the answer was cut short")
        except ssl.SSLCertVerificationError as error:
            raise Error(f"{url.netloc} is not trusted ({error.verify_message}): see COUNTERSIGN_CA") from None
        except (OSError, http.client.HTTPException) as error:
            raise Unreachable(f"no answer from {url.geturl()}: {error}", sent) from None
        finally:
            connection.close()


def refusal(response: http.client.HTTPResponse) -> Error:
    try:
        detail = str(json.loads(response.read(CHUNK))["detail"])
    except (ValueError, KeyError, TypeError):
        detail = f"the server answered {response.status} {response.reason}"
    return Error(detail, response.status)


def parse_address(address: str) -> SplitResult:
    text = address.strip().rstrip("/")
    try:
        url = urlsplit(text if "://" in text else "http://" + text)
        plain = url.port != 0 and not (url.path or url.query or url.fragment or re.search(r"[@\s]", url.netloc))
    except ValueError:
        plain = False
    if not plain or not url.hostname or url.scheme not in ("http", "https"):
        raise Error("that is not a server's address: give one such as http://127.0.0.1:8240")
    if url.scheme == "http" and not is_loopback(url.hostname):
        raise Error(f"the token would cross the network in the clear to {url.netloc}: use an https:// address")
    return url


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def check_token(token: str) -> str:
    if not re.fullmatch(r"[!-~]+", token):
        raise Error("the token holds a space or another character that no token has: copy it again")
    return token


def is_locked(path: Path) -> bool:
    if sys.platform == "win32":
        return False  # no server runs there
    import fcntl

    with path.open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False
