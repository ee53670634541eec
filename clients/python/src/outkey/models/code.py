"""What a cell of Python produced. All of it comes from the guest, and is untrusted."""

from base64 import b64decode
from dataclasses import dataclass
from typing import Any, Literal

from ..errors import GuestFailureError


@dataclass(frozen=True, kw_only=True)
class CodeOutput:
    type: Literal["stdout", "stderr"]
    text: str


@dataclass(frozen=True, kw_only=True)
class CodeResult:
    """A value that the cell displayed, by media type. The main one is the value of its last expression."""

    is_main: bool
    data: dict[str, Any]

    @property
    def text(self) -> str | None:
        return self._string("text/plain")

    @property
    def html(self) -> str | None:
        return self._string("text/html")

    @property
    def png(self) -> bytes | None:
        encoded = self._string("image/png")
        try:
            return None if encoded is None else b64decode(encoded)
        except ValueError as error:
            raise GuestFailureError("The cell's PNG is not base64.", "Check what the cell displays.") from error

    def _string(self, media_type: str) -> str | None:
        value = self.data.get(media_type)
        return value if isinstance(value, str) else None


@dataclass(frozen=True, kw_only=True)
class CodeError:
    """An exception that the cell raised."""

    name: str
    value: str
    traceback: str


@dataclass(frozen=True, kw_only=True)
class Execution:
    stdout: str
    stderr: str
    results: list[CodeResult]
    error: CodeError | None
    execution_count: int | None

    @property
    def text(self) -> str | None:
        """The value of the cell's last expression, as text."""
        return next((result.text for result in self.results if result.is_main), None)

    @property
    def html(self) -> str | None:
        """The first result that has HTML."""
        return next((html for result in self.results if (html := result.html) is not None), None)

    @property
    def png(self) -> bytes | None:
        """The first result that has a PNG."""
        return next((png for result in self.results if (png := result.png) is not None), None)
