"""Retries calls across a daemon's restart or a network's interruption."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any, TypeVar
from uuid import uuid4

import httpx

from .. import _cli
from .._endpoint import Endpoint, LocalEndpoint
from .._retry import Backoff, Deadline
from .._wire import query, route
from ..errors import ConnectionLostError, DaemonAbsentError
from .concurrency import Upload, run_blocking, sleep
from .transport import AsyncTransport, Call

T = TypeVar("T")

_PAGE_ITEMS = 200


class AsyncConnection:
    def __init__(self, endpoint: Endpoint, *, timeout: float | None, reconnect_seconds: float) -> None:
        self.endpoint = endpoint
        self.transport = AsyncTransport(endpoint)
        self._timeout = timeout
        self._reconnect_seconds = reconnect_seconds

    async def get(self, path: str) -> Any:
        return await self.repeat("GET", path)

    async def post(self, path: str, json: object) -> Any:
        """Sends the same Idempotency-Key with every attempt, so the call takes effect once."""
        call = Call("POST", path, json=json, idempotency_key=str(uuid4()), deadline=self.deadline())
        return await self.persist(lambda: self.transport.json(call), ConnectionLostError)

    async def repeat(self, method: str, path: str, *, upload: bytes | None = None) -> Any:
        """Makes a call that does no harm if it arrives twice."""
        call = Call(method, path, upload=upload, deadline=self.deadline())
        return await self.persist(lambda: self.transport.json(call), ConnectionLostError)

    async def once(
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
        return await self.persist(lambda: self.transport.json(call), DaemonAbsentError)

    async def text(self, path: str) -> str:
        async with self.chunks(Call("GET", path, deadline=self.deadline())) as chunks:
            return b"".join([chunk async for chunk in chunks]).decode()

    async def items(self, path: str, key: str, **selection: object) -> AsyncIterator[Any]:
        """Yields the items of a listing, each of whose pages names the next."""
        after = ""
        while after is not None:
            page = await self.get(f"{path}?{query(**selection, limit=_PAGE_ITEMS, after=after)}")
            for item in page[key]:
                yield item
            after = page["next"]

    @asynccontextmanager
    async def chunks(self, call: Call) -> AsyncIterator[AsyncIterator[bytes]]:
        """Streams a reply's bytes. A connection that is lost in the middle is not retried."""
        async with self.transport.chunks(await self._open(call), call.deadline) as chunks:
            yield chunks

    @asynccontextmanager
    async def lines(self, call: Call) -> AsyncIterator[AsyncIterator[Any]]:
        """Streams a reply's JSON Lines. A connection that is lost in the middle is not retried."""
        async with self.transport.lines(await self._open(call), call.deadline) as lines:
            yield lines

    def deadline(self) -> Deadline:
        return Deadline(self._timeout)

    def backoff(self, *, is_resumable: bool = False) -> Backoff:
        return Backoff(self._reconnect_seconds, is_resumable=is_resumable)

    async def persist(self, attempt: Callable[[], Awaitable[T]], retryable: type[ConnectionLostError]) -> T:
        backoff = self.backoff()
        while True:
            try:
                return await attempt()
            except retryable as error:
                await self.recover(error, backoff)

    async def recover(self, error: ConnectionLostError, backoff: Backoff) -> None:
        """Waits until another attempt is due, or raises the error if none is."""
        delay = backoff.delay_after(error)
        endpoint = self.endpoint
        if isinstance(error, DaemonAbsentError) and isinstance(endpoint, LocalEndpoint):
            if _cli.is_installed():
                await run_blocking(lambda: _cli.start_daemon(endpoint))
            elif not self.transport.has_connected:
                # Nothing suggests that a daemon is on its way back, so a wait would only delay the error.
                raise error
        await sleep(delay)

    async def _open(self, call: Call) -> httpx.Response:
        return await self.persist(lambda: self.transport.send(call), DaemonAbsentError)


class AsyncResource:
    """A group of the API's calls."""

    def __init__(self, connection: AsyncConnection) -> None:
        self._connection = connection


class AsyncSandboxResource(AsyncResource):
    """A group of the calls below one sandbox's path."""

    def __init__(self, connection: AsyncConnection, sandbox_id: str) -> None:
        super().__init__(connection)
        self._id = sandbox_id
        self._path = route("/v1/sandboxes/{}", sandbox_id)
