# Generated from _async/connection.py by `npm run format`. Do not edit.
"""Retries calls across a daemon's restart or a network's interruption."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar
from uuid import uuid4

import httpx

from .. import _cli
from .._endpoint import Endpoint, LocalEndpoint
from .._retry import Backoff, Deadline
from .._wire import query, route
from ..errors import ConnectionLostError, DaemonAbsentError
from .concurrency import Upload, run_blocking, sleep
from .transport import Call, Transport

T = TypeVar("T")

_PAGE_ITEMS = 200


class Connection:
    def __init__(self, endpoint: Endpoint, *, timeout: float | None, reconnect_seconds: float) -> None:
        self.endpoint = endpoint
        self.transport = Transport(endpoint)
        self._timeout = timeout
        self._reconnect_seconds = reconnect_seconds

    def get(self, path: str) -> Any:
        return self.repeat("GET", path)

    def post(self, path: str, json: object) -> Any:
        """Sends the same Idempotency-Key with every attempt, so the call takes effect once."""
        call = Call("POST", path, json=json, idempotency_key=str(uuid4()), deadline=self.deadline())
        return self.persist(lambda: self.transport.json(call), ConnectionLostError)

    def repeat(self, method: str, path: str, *, upload: bytes | None = None) -> Any:
        """Makes a call that does no harm if it arrives twice."""
        call = Call(method, path, upload=upload, deadline=self.deadline())
        return self.persist(lambda: self.transport.json(call), ConnectionLostError)

    def once(
        self,
        method: str,
        path: str,
        json: object = None,
        *,
        upload: Upload | None = None,
        deadline: Deadline | None = None,
    ) -> Any:
        """Makes a call that is retried only if it was never sent."""
        call = Call(method, path, json=json, upload=upload, deadline=deadline or self.deadline())
        return self.persist(lambda: self.transport.json(call), DaemonAbsentError)

    def text(self, path: str) -> str:
        with self.chunks(Call("GET", path, deadline=self.deadline())) as chunks:
            return b"".join(list(chunks)).decode()

    def items(self, path: str, key: str, **selection: object) -> Iterator[Any]:
        """Yields the items of a listing, each of whose pages names the next."""
        after = ""
        while after is not None:
            page = self.get(f"{path}?{query(**selection, limit=_PAGE_ITEMS, after=after)}")
            yield from page[key]
            after = page["next"]

    @contextmanager
    def chunks(self, call: Call) -> Iterator[Iterator[bytes]]:
        """Streams a reply's bytes. A connection that is lost in the middle is not retried."""
        with self.transport.chunks(self._open(call), call.deadline) as chunks:
            yield chunks

    @contextmanager
    def lines(self, call: Call) -> Iterator[Iterator[Any]]:
        """Streams a reply's JSON Lines. A connection that is lost in the middle is not retried."""
        with self.transport.lines(self._open(call), call.deadline) as lines:
            yield lines

    def deadline(self) -> Deadline:
        return Deadline(self._timeout)

    def backoff(self, *, is_resumable: bool = False) -> Backoff:
        return Backoff(self._reconnect_seconds, is_resumable=is_resumable)

    def persist(self, attempt: Callable[[], T], retryable: type[ConnectionLostError]) -> T:
        backoff = self.backoff()
        while True:
            try:
                return attempt()
            except retryable as error:
                self.recover(error, backoff)

    def recover(self, error: ConnectionLostError, backoff: Backoff) -> None:
        """Waits until another attempt is due, or raises the error if none is."""
        delay = backoff.delay_after(error)
        endpoint = self.endpoint
        if isinstance(error, DaemonAbsentError) and isinstance(endpoint, LocalEndpoint):
            if _cli.is_installed():
                run_blocking(lambda: _cli.start_daemon(endpoint))
            elif not self.transport.has_connected:
                # Nothing suggests that a daemon is on its way back, so a wait would only delay the error.
                raise error
        sleep(delay)

    def _open(self, call: Call) -> httpx.Response:
        return self.persist(lambda: self.transport.send(call), DaemonAbsentError)


class Resource:
    """A group of the API's calls."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection


class SandboxResource(Resource):
    """A group of the calls below one sandbox's path."""

    def __init__(self, connection: Connection, sandbox_id: str) -> None:
        super().__init__(connection)
        self._id = sandbox_id
        self._path = route("/v1/sandboxes/{}", sandbox_id)
