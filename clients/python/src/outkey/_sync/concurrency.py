"""What the client needs from threads. _async/concurrency.py has the same from asyncio."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from contextlib import AbstractContextManager, ExitStack
from typing import BinaryIO, Generic, TypeVar

from .._retry import NEVER, Deadline

T = TypeVar("T")

Upload = bytes | bytearray | memoryview | BinaryIO | Iterable[bytes]

_CHUNK_BYTES = 256 * 1024


class Background(Generic[T]):
    """Work that goes on when its caller is interrupted."""

    def __init__(self, work: Callable[[], T]) -> None:
        self._future: futures.Future[T] = futures.Future()
        threading.Thread(target=self._run, args=[work], name="outkey", daemon=True).start()

    def wait(self, seconds: float | None) -> bool:
        """Says whether the work ended in time."""
        return bool(futures.wait([self._future], timeout=seconds).done)

    def result(self, deadline: Deadline = NEVER) -> T:
        if not self.wait(deadline.remaining()):
            raise deadline.error()
        return self._future.result()

    def cancel(self) -> None:
        """A thread cannot be cancelled, so its work must also watch a deadline."""

    def _run(self, work: Callable[[], T]) -> None:
        try:
            self._future.set_result(work())
        except BaseException as error:
            self._future.set_exception(error)


def shielded(work: Callable[[], T]) -> T:
    return work()


def sleep(seconds: float) -> None:
    time.sleep(seconds)


def run_blocking(work: Callable[[], T]) -> T:
    return work()


def notify(callback: Callable[[T], object], value: T) -> None:
    callback(value)


def timer(seconds: float, action: Callable[[], None]) -> AbstractContextManager[object]:
    """Calls `action` after that long, unless the block has ended."""
    thread = threading.Timer(seconds, action)
    thread.daemon = True
    thread.start()
    stack = ExitStack()
    stack.callback(thread.cancel)
    return stack


def chunks_of(source: BinaryIO | Iterable[bytes]) -> Iterator[bytes]:
    if hasattr(source, "read"):
        while chunk := source.read(_CHUNK_BYTES):
            yield chunk
    else:
        yield from source
