# Generated from _async/process.py by `npm run format`. Do not edit.
"""A command in a sandbox."""

from base64 import b64decode
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from signal import Signals
from typing import Any

from .._capture import CommandCapture
from .._retry import Deadline
from .._wire import query, route
from ..errors import ConnectionLostError
from ..models import ExecResult, Output
from .concurrency import Background, Upload, notify
from .connection import Connection
from .transport import Call

# After this long, a kill that cannot reach the daemon continues in the background.
_KILL_WAIT_SECONDS = 5.0


class Process:
    """A handle to a command, which outlives this program and the daemon."""

    def __init__(self, connection: Connection, sandbox_path: str, process_id: str) -> None:
        self.id = process_id
        self.offset = 0
        """The number of output bytes read so far."""
        self.dropped_bytes = 0
        """The output that was dropped while nobody was reading."""
        self.exit_code: int | None = None
        """This is set once the output has been read to its end."""
        self.out_of_memory = False
        """Whether the command failed after the guest's kernel had killed a process for want of memory."""
        self._connection = connection
        self._path = sandbox_path + route("/processes/{}", process_id)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id}>"

    def output(self, *, timeout: float | None = None) -> Generator[Output, None, None]:
        """Yields each byte from `offset` until the exit exactly once, across pauses and lost connections."""
        return self._follow(Deadline(timeout))

    def wait(self, *, timeout: float | None = None) -> int:
        """Discards unread output and gives the exit code, which is 128+n after a signal. A timeout kills nothing."""
        for _ in self.output(timeout=timeout):
            pass
        assert self.exit_code is not None
        return self.exit_code

    def write(self, data: str | Upload, *, end: bool = False) -> None:
        """Writes to stdin, which `end` closes. A lost connection is not retried, since a part may have arrived."""
        self._write(data, end, self._connection.deadline())

    def kill(self, signal: str | Signals = "SIGTERM") -> None:
        name = signal.name if isinstance(signal, Signals) else signal
        self._connection.once("POST", f"{self._path}/signal", {"signal": name})

    def resize(self, *, rows: int, columns: int) -> None:
        self._connection.once("POST", f"{self._path}/resize", {"rows": rows, "columns": columns})

    def _write(self, data: str | Upload, end: bool, deadline: Deadline) -> None:
        upload = data.encode() if isinstance(data, str) else data
        self._connection.once("POST", f"{self._path}/input?{query(close=end)}", upload=upload, deadline=deadline)

    def _follow(self, deadline: Deadline) -> Generator[Output, None, None]:
        transport = self._connection.transport
        backoff = self._connection.backoff(is_resumable=True)
        while self.exit_code is None:
            call = Call("GET", f"{self._path}/output?offset={self.offset}", deadline=deadline)
            try:
                with transport.lines(transport.send(call), deadline) as lines:
                    for line in lines:
                        backoff.reset()
                        if output := self._advance(line):
                            yield output
                if self.exit_code is None:
                    raise ConnectionLostError("The output stream closed before the command exited.", "Try again.")
            except ConnectionLostError as error:
                self._connection.recover(error, backoff)

    def _advance(self, line: dict[str, Any]) -> Output | None:
        match line["type"]:
            case "stdout" | "stderr":
                data = b64decode(line["data"])
                self.offset = line["offset"] + len(data)
                return Output(stream=line["type"], data=data)
            case "gap":
                self.offset = line["offset"] + line["bytes"]
                self.dropped_bytes += line["bytes"]
            case "exit":
                self.exit_code = line["exitCode"]
                self.out_of_memory = line.get("outOfMemory", False)
        return None


def run_to_end(
    start: Callable[[], Process],
    *,
    stdin: str | Upload | None,
    on_output: Callable[[Output], object] | None,
    deadline: Deadline,
) -> ExecResult:
    """Starts a command and captures its output. Whatever ends this call early also kills the command."""
    # An interruption does not cancel the start, or the command could be left running with no id to kill it by.
    starting = Background(start)
    feeding: Background[None] | None = None
    # The input lasts as long as this call. The client's `timeout` would kill a command that reads slowly.
    input_deadline = Deadline(None)
    input_failures: list[Exception] = []

    def kill() -> None:
        # The caller hears of the failure that led here, which this one would hide.
        with suppress(Exception):
            started = starting.result()
            started.kill("SIGKILL")

    def feed(data: str | Upload) -> None:
        try:
            process._write(data, True, input_deadline)
        except Exception as error:
            if not input_deadline.has_passed():
                input_failures.append(error)
                kill()

    capture = CommandCapture()
    try:
        process = starting.result(deadline)
        if stdin is not None:
            # A command that writes as it reads would block, unless its output is read meanwhile.
            feeding = Background(lambda: feed(stdin))
        with closing(process._follow(deadline)) as outputs:
            for output in outputs:
                capture.add(output)
                if on_output:
                    notify(on_output, output)
    except BaseException:
        Background(kill).wait(_KILL_WAIT_SECONDS)
        raise
    finally:
        input_deadline.expire()
        if feeding:
            feeding.cancel()
    if input_failures:
        raise input_failures[0]
    exit_code = process.wait()
    return capture.result(exit_code, dropped_bytes=process.dropped_bytes, out_of_memory=process.out_of_memory)
