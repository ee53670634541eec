"""Gathers a stream into the result of `exec` or `run_code`."""

from typing import Any

from ._wire import decode
from .errors import ConnectionLostError
from .models import CodeError, CodeOutput, CodeResult, ExecResult, Execution, Output

_MAX_CAPTURED_BYTES = 4 * 1024 * 1024


class CommandCapture:
    def __init__(self) -> None:
        self._kept = {"stdout": bytearray(), "stderr": bytearray()}
        self._is_cut = False

    def add(self, output: Output) -> None:
        kept = self._kept[output.stream]
        room = _MAX_CAPTURED_BYTES - len(kept)
        kept += output.data[:room]
        self._is_cut |= len(output.data) > room

    def result(self, exit_code: int, *, dropped_bytes: int, out_of_memory: bool) -> ExecResult:
        return ExecResult(
            exit_code=exit_code,
            stdout=self._kept["stdout"].decode(errors="replace"),
            stderr=self._kept["stderr"].decode(errors="replace"),
            truncated=self._is_cut or dropped_bytes > 0,
            out_of_memory=out_of_memory,
        )


class CellCapture:
    """Keeps all that a cell sends, since the daemon limits that."""

    def __init__(self) -> None:
        self._texts: dict[str, list[str]] = {"stdout": [], "stderr": []}
        self._results: list[CodeResult] = []
        self._error: CodeError | None = None
        self._end: dict[str, Any] | None = None

    def add(self, line: dict[str, Any]) -> CodeOutput | CodeResult | CodeError | None:
        """Takes a line of the stream, and returns the output that it holds."""
        match line["type"]:
            case "stdout" | "stderr":
                output = decode(CodeOutput, line)
                self._texts[output.type].append(output.text)
                return output
            case "result":
                self._results.append(decode(CodeResult, line))
                return self._results[-1]
            case "error":
                self._error = decode(CodeError, line)
                return self._error
            case "end":
                self._end = line
        return None

    def result(self) -> Execution:
        if self._end is None:
            raise ConnectionLostError("The stream closed before the cell ended.", "Check its effects, and try again.")
        return Execution(
            stdout="".join(self._texts["stdout"]),
            stderr="".join(self._texts["stderr"]),
            results=self._results,
            error=self._error,
            execution_count=self._end.get("executionCount"),
        )
