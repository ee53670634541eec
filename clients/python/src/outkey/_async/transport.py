"""One attempt at a call, with every failure turned into an `OutkeyError`."""

import socket
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import AbstractContextManager, aclosing, asynccontextmanager, contextmanager, nullcontext, suppress
from dataclasses import KW_ONLY, dataclass
from io import TextIOBase
from typing import Any

import httpx

from .._endpoint import Endpoint, explain
from .._retry import NEVER, Deadline
from .._wire import LineSplitter, encode, failure_in, parse
from ..errors import InvalidInputError, OutkeyError, UnavailableError
from .concurrency import Upload, chunks_of, timer

_CONNECT_SECONDS = 30.0


@dataclass(frozen=True)
class Call:
    method: str
    path: str
    _: KW_ONLY
    json: object = None
    upload: Upload | None = None
    idempotency_key: str | None = None
    deadline: Deadline = NEVER


class AsyncTransport:
    def __init__(self, endpoint: Endpoint) -> None:
        self.has_connected = False
        self._endpoint = endpoint
        # No connection is reused: if the daemon closed an idle one, nobody could tell whether a call had arrived.
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
        self._http = httpx.AsyncClient(
            base_url=endpoint.url,
            headers=endpoint.headers() | ({"x-outkey-tenant": endpoint.tenant} if endpoint.tenant else {}),
            transport=httpx.AsyncHTTPTransport(limits=limits, **endpoint.transport_options()),
            # A proxy that the environment names must not get the token.
            trust_env=False,
        )

    async def aclose(self) -> None:
        await self._http.aclose()

    async def json(self, call: Call) -> Any:
        async with self.chunks(await self.send(call), call.deadline) as chunks:
            return parse(b"".join([chunk async for chunk in chunks]))

    async def send(self, call: Call) -> httpx.Response:
        """Gives a successful response, which the caller must pass to `chunks` or `lines`."""
        with self._explaining(call.deadline):
            response = await self._http.send(self._build(call), stream=True)
        self.has_connected = True
        if response.is_success:
            return response
        async with self.chunks(response, call.deadline) as chunks:
            content = b"".join([chunk async for chunk in chunks])
        raise self._refusal(response.status_code, content)

    @asynccontextmanager
    async def chunks(self, response: httpx.Response, deadline: Deadline) -> AsyncIterator[AsyncIterator[bytes]]:
        try:
            with _hanging_up(response, deadline):
                async with aclosing(self._read(response, deadline)) as chunks:
                    yield chunks
        finally:
            await response.aclose()

    @asynccontextmanager
    async def lines(self, response: httpx.Response, deadline: Deadline) -> AsyncIterator[AsyncIterator[Any]]:
        async with self.chunks(response, deadline) as chunks, aclosing(_parse_lines(chunks)) as lines:
            yield lines

    def _build(self, call: Call) -> httpx.Request:
        headers = {"idempotency-key": call.idempotency_key} if call.idempotency_key else {}
        content: bytes | AsyncIterator[bytes] | None = None
        if call.json is not None:
            headers["content-type"] = "application/json"
            content = encode(call.json)
        elif isinstance(call.upload, TextIOBase):
            raise InvalidInputError("A file that is open as text cannot be sent.", "Open it in binary mode.")
        elif call.upload is not None:
            headers["content-type"] = "application/octet-stream"
            upload = call.upload
            if isinstance(upload, bytes | bytearray | memoryview):
                content = bytes(upload)
            else:
                content = _until(call.deadline, chunks_of(upload))
        seconds = call.deadline.remaining()
        timeout = httpx.Timeout(seconds, connect=min(seconds or _CONNECT_SECONDS, _CONNECT_SECONDS))
        return self._http.build_request(call.method, call.path, headers=headers, content=content, timeout=timeout)

    async def _read(self, response: httpx.Response, deadline: Deadline) -> AsyncGenerator[bytes, None]:
        with self._explaining(deadline):
            async for chunk in response.aiter_bytes():
                # Hanging up takes TLS off a blocking socket, so what is read after the deadline may be ciphertext.
                deadline.check()
                yield chunk

    @contextmanager
    def _explaining(self, deadline: Deadline) -> Iterator[None]:
        try:
            yield
        except httpx.RequestError as error:
            # The message names the cause, which the tracebacks of httpx and httpcore would only bury.
            raise (deadline.error() if deadline.has_passed() else explain(error, self._endpoint)) from None

    def _refusal(self, status: int, content: bytes) -> OutkeyError:
        with suppress(UnavailableError):
            if failure := failure_in(parse(content)):
                return failure
        return UnavailableError(f"{self._endpoint} answered {status}, and not as Outkey does.", "Check the URL.")


def _hanging_up(response: httpx.Response, deadline: Deadline) -> AbstractContextManager[object]:
    """Breaks the connection at the deadline. httpx's own timeout starts afresh with every read."""
    seconds = deadline.remaining()
    if seconds is None:
        return nullcontext()

    def hang_up() -> None:
        with suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)

    connection = response.extensions["network_stream"].get_extra_info("socket")
    return timer(seconds, hang_up)


async def _until(deadline: Deadline, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    async for chunk in chunks:
        deadline.check()
        yield chunk


async def _parse_lines(chunks: AsyncIterator[bytes]) -> AsyncGenerator[Any, None]:
    splitter = LineSplitter()
    async for chunk in chunks:
        for line in map(parse, splitter.feed(chunk)):
            if failure := failure_in(line):
                raise failure
            yield line
