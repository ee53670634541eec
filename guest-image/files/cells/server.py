"""Serves one context: keeps its IPython kernel, and runs cells on it one at a time.

A connection carries one request, as a line of JSON. orchestrator/runtime/guest/cells.ts describes the replies.
"""

from __future__ import annotations

import asyncio
import contextlib
import json
import os
import re
import shutil
import socket
import struct
import sys
import time
from collections.abc import AsyncIterator

NAME, CWD, LISTENER = sys.argv[1:]
# Only a server that was killed leaves this folder behind, which tells the next one that variables were lost.
FOLDER = f"/dev/shm/outkey-code.{os.getuid()}.{NAME}"
KERNEL_OPTIONS = [
    "--HistoryManager.enabled=False",
    "--InteractiveShell.colors=nocolor",
    "--InteractiveShell.display_page=True",
    "--PlainTextFormatter.max_seq_length=0",
]
# A character takes at most six bytes in JSON, and the host reads lines of up to 1 MiB.
PART_CHARACTERS = 128 * 1024
MAX_REQUEST_BYTES = 128 * 1024 * 1024
START_SECONDS = 600
POLL_SECONDS = 0.25
INTERRUPT_EVERY_SECONDS = 5
INTERRUPT_GRACE_SECONDS = 30
COLOUR = re.compile(r"\x1b\[[\d;]*m")
MEDIA_TYPE = re.compile(r"[\w.+-]{1,64}/[\w.+-]{1,128}", re.ASCII)
SET_VARIABLES = """import os
os.environ.update(changed)
for name in removed:
    os.environ.pop(name, None)
"""


class Failure(Exception):
    """Its argument is a cause that the host has words for."""


class Caller:
    """Replies never wait for the caller, so a slow one holds up no kernel. `room` bounds what is buffered."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, request: dict) -> None:
        self.request = request
        self.reader = reader
        self.writer = writer
        self.room = request.get("maxOutputBytes", PART_CHARACTERS)

    @property
    def has_left(self) -> bool:
        return self.reader.at_eof() or self.writer.is_closing()

    def send(self, **reply: object) -> None:
        if self.has_left:
            return
        line = json.dumps(reply, ensure_ascii=False).encode(errors="replace") + b"\n"
        self.room -= len(line)
        if self.room < 0:
            return self.fail("flood")
        self.writer.write(line)

    def fail(self, cause: str) -> None:
        if not self.has_left:
            self.writer.write(json.dumps({"type": "failure", "cause": cause}).encode() + b"\n")
        self.writer.close()

    def send_text(self, text: str, **reply: object) -> None:
        for at in range(0, len(text) or 1, PART_CHARACTERS):
            self.send(**reply, text=text[at : at + PART_CHARACTERS])

    def send_result(self, data: dict, is_main: bool) -> None:
        structured, json_room = [], self.request["maxJsonBytes"]
        for key, value in list(data.items())[: self.request["maxMediaTypes"]]:
            if not MEDIA_TYPE.fullmatch(key):
                continue
            if not isinstance(value, str):
                # JSON has no NaN and no infinity.
                value = json.dumps(json.loads(json.dumps(value, default=str), parse_constant=lambda _: None))
                if len(value) > json_room:
                    continue
                json_room -= len(value)
                structured.append(key)
            self.send_text(value, type="part", key=key)
        self.send(type="result", isMain=is_main, structured=structured)

    def forward(self, kind: str, content: dict) -> None:
        if kind == "stream":
            self.send_text(content["text"], type="stderr" if content["name"] == "stderr" else "stdout")
        elif kind in ("execute_result", "display_data", "update_display_data") and content["data"]:
            self.send_result(content["data"], kind == "execute_result")
        elif kind == "error":
            self.send_text(content["ename"], type="part", key="name")
            self.send_text(content["evalue"], type="part", key="value")
            self.send_text(COLOUR.sub("", "\n".join(content["traceback"])), type="part", key="traceback")
            self.send(type="error")


class Kernel:
    def __init__(self) -> None:
        try:
            from jupyter_client.kernelspec import KernelSpecManager
            from jupyter_client.manager import AsyncKernelManager
        except ImportError:
            raise Failure("no_kernel") from None
        # With no folders to search, "python3" is the ipykernel of this very interpreter.
        self.manager = AsyncKernelManager(
            kernel_spec_manager=KernelSpecManager(kernel_dirs=[]),
            transport="ipc",
            ip=f"{FOLDER}/k",
            connection_file=f"{FOLDER}/kernel.json",
        )
        self.variables = dict(os.environ)
        self.listeners: dict[str, asyncio.Queue] = {}
        self.tasks: list[asyncio.Task] = []
        self.client = None

    async def start(self, startup: list[str]) -> None:
        import zmq
        from jupyter_client.kernelspec import NoSuchKernel

        try:
            await self.manager.start_kernel(cwd=CWD, extra_arguments=KERNEL_OPTIONS)
            self.client = self.manager.client()
            # ZeroMQ would otherwise drop messages under a flood, and among them the one that ends the cell.
            self.client.context.setsockopt(zmq.RCVHWM, 0)
            self.client.start_channels(stdin=False, hb=False, control=False)
            await self.client.wait_for_ready(START_SECONDS)
        except NoSuchKernel:
            raise Failure("no_kernel") from None
        except (OSError, RuntimeError):
            raise Failure("start_failed") from None
        self.tasks = [asyncio.create_task(self.read_output()), asyncio.create_task(self.discard_replies())]
        for program in startup:
            await self.run_quietly(program, {})

    async def stop(self) -> None:
        for task in self.tasks:
            task.cancel()
        await asyncio.gather(*self.tasks, return_exceptions=True)
        if self.client:
            self.client.stop_channels()
        if self.manager.has_kernel:
            await self.manager.shutdown_kernel(now=True)

    async def read_output(self) -> None:
        """Reads between cells too, since threads that a cell left may go on printing."""
        while True:
            with contextlib.suppress(ValueError, TypeError):
                message = await self.client.get_iopub_msg()
                if listener := self.listeners.get(message["parent_header"].get("msg_id")):
                    listener.put_nowait((message["msg_type"], message["content"]))
            # A read that need not wait would let nothing else run.
            await asyncio.sleep(0)

    async def discard_replies(self) -> None:
        while True:
            await self.client.get_shell_msg()

    async def execute(self, code: str, silent: bool = False) -> AsyncIterator[tuple[str, dict]]:
        """Yields the kernel's messages until it is idle, and "silence" while there are none."""
        request = self.client.execute(code, silent=silent, allow_stdin=False, stop_on_error=False)
        messages = self.listeners[request] = asyncio.Queue()
        try:
            while True:
                kind, content = "silence", {}
                with contextlib.suppress(asyncio.TimeoutError):
                    kind, content = await asyncio.wait_for(messages.get(), POLL_SECONDS)
                if kind == "silence" and not await self.manager.is_alive():
                    raise Failure("died")
                if kind == "status" and content["execution_state"] == "idle":
                    return
                yield kind, content
        finally:
            del self.listeners[request]

    async def run_quietly(self, code: str, names: dict) -> None:
        """Runs our own code, which neither counts as a cell nor leaves a name in the user's namespace."""
        async for _ in self.execute(f"__import__('builtins').exec({code!r}, {names!r})", silent=True):
            pass

    async def set_variables(self, wanted: dict[str, str]) -> None:
        """Applies only what differs from the last call, so that a cell's own changes to os.environ last."""
        changed = {name: value for name, value in wanted.items() if self.variables.get(name) != value}
        removed = [name for name in self.variables if name not in wanted]
        if changed or removed:
            await self.run_quietly(SET_VARIABLES, {"changed": changed, "removed": removed})
        self.variables = wanted

    async def run_cell(self, caller: Caller) -> None:
        request = caller.request
        await self.set_variables({**request["sandboxEnv"], **request["env"]})
        count = left_at = None
        interrupts = 0
        async for kind, content in self.execute(request["code"]):
            if kind == "execute_input" and count is None:
                count = content["execution_count"]
                caller.send(type="start", executionCount=count)
            if not caller.has_left:
                caller.forward(kind, content)
                continue
            left_at = left_at or time.monotonic()
            waited = time.monotonic() - left_at
            if waited > INTERRUPT_GRACE_SECONDS:
                raise Failure("died")
            # The kernel ignores an interrupt that comes before the cell has begun.
            if count is not None and waited >= interrupts * INTERRUPT_EVERY_SECONDS:
                interrupts += 1
                await self.manager.interrupt_kernel()
        await self.set_variables(request["sandboxEnv"])


class Context:
    def __init__(self) -> None:
        self.kernel: Kernel | None = None
        self.turn = asyncio.Lock()
        self.running: asyncio.Task | None = None
        self.has_run = self.is_closing = False
        self.closed = asyncio.Event()
        # The variables are gone, and no caller has been told yet.
        self.is_loss_untold = os.path.isdir(FOLDER)
        shutil.rmtree(FOLDER, ignore_errors=True)
        os.mkdir(FOLDER, 0o700)

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            peer = writer.get_extra_info("socket").getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
            if struct.unpack("3i", peer)[1] == os.getuid():
                await self.answer(Caller(reader, writer, json.loads(await reader.readline())))
        finally:
            writer.close()

    async def answer(self, caller: Caller) -> None:
        op = caller.request["op"]
        if op == "describe":
            return caller.send(type="context", name=NAME, cwd=CWD)
        self.is_closing = self.is_closing or op == "close"
        if op in ("close", "restart") and self.running:
            self.running.cancel()
        async with self.turn:
            self.running = asyncio.create_task(self.act(op, caller))
            try:
                await self.running
                caller.send(type="done")
            except asyncio.CancelledError:
                caller.fail("ended")
                await self.stop_kernel()
            except Failure as failure:
                self.is_loss_untold = caller.has_left
                caller.fail(failure.args[0])
                await self.stop_kernel()
            # A context whose kernel never started must not take up a place.
            if op == "close" or not (self.has_run or self.is_loss_untold or self.kernel):
                self.closed.set()

    async def act(self, op: str, caller: Caller) -> None:
        if op in ("close", "restart"):
            self.is_loss_untold = False
            await self.stop_kernel()
        if op == "close" or caller.has_left:
            return
        if self.is_closing:
            raise Failure("ended")
        if self.is_loss_untold or (self.kernel and not await self.kernel.manager.is_alive()):
            self.has_run = True
            raise Failure("died_earlier")
        if not self.kernel:
            self.kernel = Kernel()
            await self.kernel.start(caller.request["startup"])
            self.has_run = True
        if op == "run" and not caller.has_left:
            await self.kernel.run_cell(caller)

    async def stop_kernel(self) -> None:
        kernel, self.kernel = self.kernel, None
        if kernel:
            await asyncio.shield(kernel.stop())


async def main() -> None:
    context = Context()
    listener = socket.socket(fileno=int(LISTENER))
    server = await asyncio.start_unix_server(context.serve, sock=listener, limit=MAX_REQUEST_BYTES)
    await context.closed.wait()
    shutil.rmtree(FOLDER, ignore_errors=True)
    server.close()
    # The requests that still wait are answered first.
    async with context.turn:
        await context.stop_kernel()


asyncio.run(main())
