"""What the client needs from asyncio. _sync/concurrency.py has the same from threads."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterable
from contextlib import AbstractContextManager, ExitStack
from typing import Any, BinaryIO, Generic, TypeVar

from .._retry import NEVER, Deadline

T = TypeVar("T")

Upload = bytes | bytearray | memoryview | BinaryIO | Iterable[bytes] | AsyncIterable[bytes]

_CHUNK_BYTES = 256 * 1024

# The event loop holds its tasks only weakly.
_tasks: set[asyncio.Future[Any]] = set()


class Background(Generic[T]):
    """Work that goes on when its caller is cancelled."""

    def __init__(self, work: Callable[[], Awaitable[T]]) -> None:
        self._task = asyncio.ensure_future(work())
        _tasks.add(self._task)
        self._task.add_done_callback(_tasks.discard)

    async def wait(self, seconds: float | None) -> bool:
        """Says whether the work ended in time."""
        done, _ = await asyncio.wait([self._task], timeout=seconds)
        return bool(done)

    async def result(self, deadline: Deadline = NEVER) -> T:
        if not await self.wait(deadline.remaining()):
            raise deadline.error()
        return self._task.result()

    def cancel(self) -> None:
        self._task.cancel()


async def shielded(work: Callable[[], Awaitable[T]]) -> T:
    """Does the work even under anyio, which cancels a task again at each of its waits."""
    return await Background(work).result()


async def sleep(seconds: float) -> None:
    await asyncio.sleep(seconds)


async def run_blocking(work: Callable[[], T]) -> T:
    return await asyncio.to_thread(work)


async def notify(callback: Callable[[T], object], value: T) -> None:
    """Calls a plain function or a coroutine function."""
    if isinstance(result := callback(value), Awaitable):
        await result


def timer(seconds: float, action: Callable[[], None]) -> AbstractContextManager[object]:
    """Calls `action` after that long, unless the block has ended."""
    stack = ExitStack()
    stack.callback(asyncio.get_running_loop().call_later(seconds, action).cancel)
    return stack


async def chunks_of(source: BinaryIO | Iterable[bytes] | AsyncIterable[bytes]) -> AsyncIterator[bytes]:
    if isinstance(source, AsyncIterable):
        async for chunk in source:
            yield chunk
    elif hasattr(source, "read"):
        while chunk := await asyncio.to_thread(source.read, _CHUNK_BYTES):
            yield chunk
    else:
        for chunk in source:
            yield chunk
