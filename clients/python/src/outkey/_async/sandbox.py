"""A sandbox: its commands, ports and lifecycle."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Literal

from .._capture import CellCapture
from .._retry import Deadline
from .._wire import Command, argv, body, decode, query, route
from ..errors import NotFoundError
from ..models import (
    Checkpoint,
    CodeError,
    CodeOutput,
    CodeResult,
    ExecResult,
    Execution,
    OpenPort,
    Output,
    ProcessInfo,
    Rollback,
    SandboxInfo,
)
from .access import AsyncAccess
from .concurrency import Upload, notify, shielded
from .connection import AsyncConnection, AsyncSandboxResource
from .files import AsyncFiles
from .process import AsyncProcess, run_to_end
from .repository import AsyncRepository
from .transport import Call


class AsyncSandbox(AsyncSandboxResource):
    """A handle to a sandbox. As a context manager, it removes the sandbox when the block ends."""

    def __init__(self, connection: AsyncConnection, info: SandboxInfo) -> None:
        super().__init__(connection, info.id)
        self.id = info.id
        self.info = info
        """The daemon's latest description of the sandbox."""
        self.files = AsyncFiles(connection, info.id)
        self.access = AsyncAccess(connection, info.id)
        self.repository = AsyncRepository(connection, info.id)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.info.name or self.id} {self.info.state}>"

    async def __aenter__(self) -> AsyncSandbox:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await shielded(self.remove)

    async def exec(
        self,
        command: Command,
        *,
        stdin: str | Upload | None = None,
        user: str | None = None,
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
        on_output: Callable[[Output], object] | None = None,
    ) -> ExecResult:
        """Runs a command to its end, whatever its exit code. A string is run by `sh -c`.

        The command is killed if the call is interrupted, or if `timeout` seconds pass, which raises `TimedOutError`.
        """
        return await run_to_end(
            lambda: self.start(command, stdin=stdin is not None, user=user, cwd=cwd, env=env, background=False),
            stdin=stdin,
            on_output=on_output,
            deadline=Deadline(timeout),
        )

    async def start(
        self,
        command: Command,
        *,
        stdin: bool = False,
        user: str | None = None,
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
        pty: tuple[int, int] | None = None,
        background: bool = True,
    ) -> AsyncProcess:
        """Starts a command. `stdin` keeps its input open, and `pty` gives it a terminal of (rows, columns).

        In the background, output that nobody reads may be dropped. Otherwise the command waits for its reader.
        """
        size = pty and {"rows": pty[0], "columns": pty[1]}
        json = body(command=argv(command), stdin=stdin, user=user, cwd=cwd, env=env, pty=size, background=background)
        started = await self._connection.post(f"{self._path}/processes", json)
        return self.process(started["id"])

    def process(self, process_id: str) -> AsyncProcess:
        """Returns a process that was started earlier, in this sandbox or in the one that it was branched from."""
        return AsyncProcess(self._connection, self._path, process_id)

    async def processes(self) -> list[ProcessInfo]:
        reply = await self._connection.get(f"{self._path}/processes")
        return decode(list[ProcessInfo], reply["processes"])

    async def run_code(
        self,
        code: str,
        *,
        context: str | None = None,
        env: Mapping[str, str] | None = None,
        timeout_seconds: float | None = None,
        on_output: Callable[[CodeOutput | CodeResult | CodeError], object] | None = None,
    ) -> Execution:
        """Runs a cell of Python in the template `code-interpreter-v1`. The cells of one context share their state.

        An exception in the cell is returned as `error`, and so is a timeout. Interrupting the call interrupts the cell.
        """
        json = body(code=code, context=context, env=env, timeout_seconds=timeout_seconds)
        capture = CellCapture()
        async with self._connection.lines(Call("POST", f"{self._path}/code", json=json)) as lines:
            async for line in lines:
                if (output := capture.add(line)) and on_output:
                    await notify(on_output, output)
        return capture.result()

    async def remove_context(self, context: str = "default") -> None:
        """Ends a context of `run_code`, so that its next cell starts afresh."""
        await self._connection.once("DELETE", self._path + route("/code/{}", context))

    async def open_port(
        self, port: int, *, protocol: Literal["http", "tcp"] = "http", listen: tuple[str, int] | None = None
    ) -> OpenPort:
        """Forwards a port of the guest to one on the daemon's host. Only the host's owner chooses `listen`."""
        json = body(protocol=protocol, listen=listen and {"host": listen[0], "port": listen[1]})
        return decode(OpenPort, await self._connection.once("PUT", self._path + route("/ports/{}", port), json))

    async def close_port(self, port: int) -> None:
        await self._connection.once("DELETE", self._path + route("/ports/{}", port))

    async def refresh(self) -> SandboxInfo:
        self.info = decode(SandboxInfo, await self._connection.get(self._path))
        return self.info

    async def extend(self, lifetime_seconds: int) -> None:
        """Sets the lifetime to end this long from now."""
        json = body(lifetime_seconds=lifetime_seconds)
        self.info = decode(SandboxInfo, await self._connection.once("POST", f"{self._path}/extend", json))

    async def pause(self) -> None:
        await self._change("pause")

    async def resume(self, *, from_disk: bool | None = None) -> None:
        await self._change("resume", from_disk=from_disk)

    async def branch(
        self,
        count: int = 1,
        *,
        names: Sequence[str] | None = None,
        paused: bool | None = None,
        hold_writes: bool | None = None,
    ) -> list[AsyncSandbox]:
        """Starts copies of the sandbox, with its current memory, processes and disk. `names` has one for each."""
        json = body(count=count, names=names, paused=paused, hold_writes=hold_writes)
        reply = await self._connection.post(f"{self._path}/branch", json)
        return [AsyncSandbox(self._connection, info) for info in decode(list[SandboxInfo], reply["sandboxes"])]

    async def promote(self) -> int:
        """Ends the hold on this branch's writes, and gives the number of waiting ones that this approves."""
        reply = await self._connection.once("POST", f"{self._path}/promote")
        self.info = replace(self.info, holds_writes=False)
        return decode(int, reply["approved"])

    async def checkpoint(self, name: str | None = None) -> Checkpoint:
        return decode(Checkpoint, await self._connection.post(f"{self._path}/checkpoints", body(name=name)))

    async def checkpoints(self) -> list[Checkpoint]:
        reply = await self._connection.get(f"{self._path}/checkpoints")
        return decode(list[Checkpoint], reply["checkpoints"])

    async def remove_checkpoint(self, checkpoint: str) -> None:
        await self._connection.once("DELETE", self._path + route("/checkpoints/{}", checkpoint))

    async def rollback(self, checkpoint: str, *, from_disk: bool | None = None) -> Rollback:
        """Restores a checkpoint, given by its name or id, and lists the writes since, which it cannot undo."""
        json = body(checkpoint=checkpoint, from_disk=from_disk)
        self.info = result = decode(Rollback, await self._connection.post(f"{self._path}/rollback", json))
        return result

    async def remove(self, *, force: bool = False) -> None:
        """Removes the sandbox, unless it is already gone. Without `force`, work that was not pulled stops that."""
        with suppress(NotFoundError):
            await self._connection.repeat("DELETE", f"{self._path}?{query(force=force)}")

    async def _change(self, action: str, **fields: object) -> None:
        self.info = decode(SandboxInfo, await self._connection.post(f"{self._path}/{action}", body(**fields)))
