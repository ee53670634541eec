"""Decides which daemon a client talks to, and explains a failure to reach it."""

import getpass
import os
import re
import socket
import ssl
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from ipaddress import ip_address
from pathlib import Path
from typing import Any

import httpx

from .errors import (
    ConnectionLostError,
    DaemonAbsentError,
    InvalidConfigError,
    InvalidInputError,
    OutkeyError,
    PermissionDeniedError,
    UnavailableError,
)

StrPath = str | os.PathLike[str]

_MAX_SOCKET_PATH_BYTES = 107
_KEEPALIVE_SECONDS = 30


@dataclass(frozen=True, kw_only=True)
class LocalEndpoint:
    """The socket in a data directory, whose file mode is the only check of the caller."""

    home: Path
    tenant: str | None
    url = "http://outkey"

    def __str__(self) -> str:
        return str(self.home / "api.sock")

    def headers(self) -> dict[str, str]:
        return {"x-outkey-actor": _local_actor()}

    def transport_options(self) -> dict[str, Any]:
        return {"uds": str(self), "verify": _no_roots()}

    def variables(self) -> dict[str, str]:
        """Gives the variables that point the `outkey` command at this daemon."""
        return {"OUTKEY_HOME": str(self.home)}


@dataclass(frozen=True, kw_only=True)
class RemoteEndpoint:
    url: str
    token: str | None = field(repr=False)
    ca: Path | None
    tenant: str | None

    def __str__(self) -> str:
        return self.url

    def headers(self) -> dict[str, str]:
        return {"authorization": f"Bearer {self.token}"} if self.token else {}

    def transport_options(self) -> dict[str, Any]:
        # Without keep-alive, an idle stream would wait forever on a broken connection.
        options = [(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)]
        if hasattr(socket, "TCP_KEEPIDLE"):
            options.append((socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, _KEEPALIVE_SECONDS))
        return {"socket_options": options, "verify": self._roots()}

    def variables(self) -> dict[str, str]:
        roots = {"NODE_EXTRA_CA_CERTS": str(self.ca)} if self.ca else {}
        return {"OUTKEY_URL": self.url, "OUTKEY_TOKEN": self.token or "", **roots}

    def _roots(self) -> ssl.SSLContext:
        if not self.url.startswith("https:"):
            return _no_roots()
        try:
            return ssl.create_default_context(cafile=self.ca)
        except OSError as error:
            raise InvalidConfigError(f"Cannot load `ca`: {error}.", "Give the path of a PEM file.") from error


Endpoint = LocalEndpoint | RemoteEndpoint


def find_endpoint(
    *, url: str | None, token: str | None, ca: StrPath | None, home: StrPath | None, tenant: str | None
) -> Endpoint:
    tenant = os.environ.get("OUTKEY_TENANT") if tenant is None else tenant
    if tenant is not None and not re.fullmatch(r"[a-z0-9][a-z0-9-]{0,31}", tenant):
        fix = "A tenant has up to 32 lower-case letters, digits and hyphens."
        raise InvalidInputError("That is not a valid name for a tenant.", fix)
    if url or not home:
        url = os.environ.get("OUTKEY_URL") if url is None else url
        token = os.environ.get("OUTKEY_TOKEN") if token is None else token
    if url:
        roots = Path(ca).absolute() if ca else None
        return RemoteEndpoint(url=_origin_of(url), token=_checked(token), ca=roots, tenant=tenant)
    if token:
        # The local daemon would take this caller for the host's owner, whatever the token may do.
        fix = "Give `url` or set OUTKEY_URL. For the local daemon, leave the token out."
        raise InvalidConfigError("There is a token, but no URL to send it to.", fix)
    root = home or os.environ.get("OUTKEY_HOME") or Path.home() / ".outkey"
    local = LocalEndpoint(home=Path(os.path.abspath(root)), tenant=tenant)
    if len(os.fsencode(str(local))) > _MAX_SOCKET_PATH_BYTES:
        message = f"The path {local} is longer than a socket's {_MAX_SOCKET_PATH_BYTES} bytes."
        raise InvalidConfigError(message, "Set OUTKEY_HOME to a shorter path.")
    return local


def explain(error: httpx.RequestError, endpoint: Endpoint) -> OutkeyError:
    if not isinstance(error, httpx.ConnectError | httpx.ConnectTimeout):
        fix = "Try again. If it recurs, see daemon.log in the data directory."
        return ConnectionLostError(f"The daemon went away: {str(error).rstrip('.') or type(error).__name__}.", fix)
    for cause in _causes_of(error):
        if isinstance(cause, PermissionError):
            return PermissionDeniedError(f"You may not open {endpoint}.", "Run it again with sudo, or use a token.")
        if isinstance(cause, socket.gaierror) and cause.errno != socket.EAI_AGAIN:
            return UnavailableError(f"Cannot reach {endpoint}: {cause}.", "Check the URL.")
        # Other TLS errors only say that the connection closed during the handshake.
        if type(cause) in (ssl.SSLError, ssl.SSLCertVerificationError):
            fix = "Check the URL, and give the certificate's root as `ca`."
            return UnavailableError(f"Cannot reach {endpoint}: {cause}.", fix)
    if isinstance(endpoint, LocalEndpoint):
        fix = "Start one with `outkey serve`, or put `outkey` on PATH so that the SDK can."
    else:
        fix = "Check the URL, and api.listen in that host's config.yaml."
    return DaemonAbsentError(f"No daemon listens on {endpoint}.", fix)


def _causes_of(error: BaseException) -> Iterator[BaseException]:
    cause: BaseException | None = error
    while cause:
        yield cause
        # httpcore drops `__cause__`, but keeps the error that it wraps as its argument.
        wrapped = (each for each in cause.args if isinstance(each, BaseException))
        cause = cause.__cause__ or next(wrapped, None)


def _origin_of(text: str) -> str:
    with suppress(httpx.InvalidURL):
        url = httpx.URL(text)
        is_safe = url.scheme == "https" or (url.scheme == "http" and _is_loopback(url.host))
        if is_safe and url.host and 0 <= (url.port or 0) <= 65_535:
            return f"{url.scheme}://{url.netloc.decode()}"
    raise InvalidInputError(
        "The daemon's URL is invalid, or would send the token unencrypted.", "Use https://, or http:// on loopback."
    )


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _checked(token: str | None) -> str | None:
    token = token and token.strip()
    # httpx would refuse such a header too, but would quote it in the error.
    if token and not re.fullmatch(r"[!-~]+", token):
        raise InvalidConfigError("The token holds a character that no token has.", "Copy the token again.")
    return token


def _no_roots() -> ssl.SSLContext:
    """Spares httpx the loading of roots that a connection without TLS never uses."""
    return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def _local_actor() -> str:
    """Names the user who runs this process, for the audit log."""
    try:
        user = os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):
        user = str(os.getuid())
    return re.sub(r"[^\w.@:-]", "_", f"local:{user}", flags=re.ASCII)[:70]
