"""A sandbox's files."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import AbstractAsyncContextManager
from os import fspath

from .._endpoint import StrPath
from .._retry import Deadline
from .._wire import decode, query
from ..errors import ConnectionLostError, TooLargeError
from ..models import FileEvent, FileInfo
from .concurrency import Upload
from .connection import AsyncSandboxResource
from .transport import Call

_MAX_READ_BYTES = 256 * 1024 * 1024


class AsyncFiles(AsyncSandboxResource):
    """A relative path starts at the home of `user`. Every result comes from the guest, and is untrusted."""

    async def read(self, path: StrPath, *, user: str = "user", max_bytes: int = _MAX_READ_BYTES) -> bytes:
        """Reads a whole file, and starts again if the connection is lost."""
        call = Call("GET", self._at("content", path, user), deadline=self._connection.deadline())
        transport = self._connection.transport

        async def attempt() -> bytes:
            content = bytearray()
            async with transport.chunks(await transport.send(call), call.deadline) as chunks:
                async for chunk in chunks:
                    content += chunk
                    if len(content) > max_bytes:
                        raise TooLargeError(f"The file has more than {max_bytes} bytes.", "Read it with `stream`.")
            return bytes(content)

        return await self._connection.persist(attempt, ConnectionLostError)

    async def read_text(self, path: StrPath, *, user: str = "user", max_bytes: int = _MAX_READ_BYTES) -> str:
        """Reads a file as UTF-8, with U+FFFD for each byte that is not."""
        content = await self.read(path, user=user, max_bytes=max_bytes)
        return content.decode(errors="replace")

    def stream(self, path: StrPath, *, user: str = "user") -> AbstractAsyncContextManager[AsyncIterator[bytes]]:
        return self._connection.chunks(Call("GET", self._at("content", path, user)))

    async def write(self, path: StrPath, data: str | Upload, *, user: str = "user") -> None:
        """Replaces a file atomically, creating its folders. Only text and bytes are resent after a lost connection."""
        upload = data.encode() if isinstance(data, str) else data
        if isinstance(upload, bytes):
            await self._connection.repeat("PUT", self._at("content", path, user), upload=upload)
        else:
            await self._connection.once("PUT", self._at("content", path, user), upload=upload)

    def read_archive(self, path: StrPath, *, user: str = "user") -> AbstractAsyncContextManager[AsyncIterator[bytes]]:
        """Streams a file or a tree as a tar archive whose root is `item`. The archive may be hostile."""
        return self._connection.chunks(Call("GET", self._at("archive", path, user)))

    async def write_archive(self, path: StrPath, archive: Upload, *, user: str = "user") -> None:
        """Unpacks a tar archive whose root is `item` at `path`."""
        await self._connection.once("PUT", self._at("archive", path, user), upload=archive)

    async def stat(self, path: StrPath, *, user: str = "user") -> FileInfo:
        return decode(FileInfo, await self._connection.get(self._at("stat", path, user)))

    async def list(self, path: StrPath = ".", *, user: str = "user") -> list[FileInfo]:
        reply = await self._connection.get(self._at("list", path, user))
        return decode(list[FileInfo], reply["files"])

    async def watch(
        self, path: StrPath, *, user: str = "user", recursive: bool = False, timeout: float | None = None
    ) -> AsyncGenerator[FileEvent, None]:
        """Yields `ready`, and then each change. A lost connection raises, since events would be missed."""
        call = Call("GET", f"{self._at('watch', path, user)}&{query(recursive=recursive)}", deadline=Deadline(timeout))
        async with self._connection.lines(call) as lines:
            async for line in lines:
                yield decode(FileEvent, line)

    def _at(self, action: str, path: StrPath, user: str) -> str:
        return f"{self._path}/files/{action}?{query(path=fspath(path), user=user)}"
