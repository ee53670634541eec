"""Translates between Python's values and the API's paths, queries and JSON."""

import dataclasses
import json
import os
from collections.abc import Mapping, Sequence
from datetime import datetime, timezone
from functools import cache
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, TypeVar, Union, cast, get_args, get_origin, get_type_hints
from urllib.parse import quote

from .errors import InvalidInputError, OutkeyError, UnavailableError, error_for
from .models import PolicyText

T = TypeVar("T")

Command = str | Sequence[str]
PolicySource = str | os.PathLike[str] | PolicyText


def camel_case(name: str) -> str:
    first, *rest = name.rstrip("_").split("_")
    return first + "".join("MiB" if word == "mib" else word.capitalize() for word in rest)


def body(**fields: object) -> dict[str, object]:
    """Builds a JSON object with the API's spelling of each key, leaving out what is None."""
    return {camel_case(name): value for name, value in fields.items() if value is not None}


def require_known(keywords: Mapping[str, object], known: type) -> None:
    """Refuses a misspelt keyword, as Python does where a function lists its parameters."""
    for name in keywords.keys() - known.__annotations__.keys():
        raise TypeError(f"Unexpected keyword argument {name!r}. Use one of: {', '.join(known.__annotations__)}.")


def route(template: str, *names: str | int) -> str:
    """Fills each `{}` of a path with an escaped name."""
    for name in names:
        # These would vanish from the URL, which would then name another route.
        if name in ("", ".", ".."):
            raise InvalidInputError(f"{name!r} is not a valid name.", "Give the name or id of an existing object.")
    return template.format(*(_escape(str(name)) for name in names))


def query(**parameters: object) -> str:
    """Builds a query string, leaving out what is None. A mapping gives a `KEY=VALUE` for each of its items."""
    pairs = ((name, text) for name, value in body(**parameters).items() for text in _query_values(value))
    return "&".join(f"{name}={_escape(text)}" for name, text in pairs)


def _query_values(value: object) -> list[str]:
    match value:
        case bool():
            return [json.dumps(value)]
        case datetime():
            return [value.astimezone(timezone.utc).isoformat(timespec="milliseconds").replace("+00:00", "Z")]
        case Mapping():
            return [f"{key}={each}" for key, each in value.items()]
        case [*items]:
            return [",".join(map(str, items))]
    return [str(value)]


def _escape(text: str) -> str:
    try:
        return quote(text, safe="")
    except UnicodeEncodeError:
        raise InvalidInputError(f"{text!r} is not valid Unicode.", "For such a file, use `outkey cp`.") from None


def argv(command: Command) -> list[str]:
    return ["sh", "-c", command] if isinstance(command, str) else list(command)


def resolve_policy(policy: PolicySource | None) -> str | PolicyText | None:
    """Reads a policy that is given as a file. A string is always an applied policy's name."""
    if not isinstance(policy, os.PathLike):
        return policy
    try:
        return PolicyText(Path(policy).read_text(encoding="utf-8-sig"), os.fspath(policy))
    except (OSError, UnicodeDecodeError) as error:
        raise InvalidInputError(f"Cannot read the policy: {error}.", "Give the path of a UTF-8 file.") from error


def encode(value: object) -> bytes:
    try:
        return json.dumps(value, default=_plain, allow_nan=False).encode()
    except (TypeError, ValueError) as error:
        raise InvalidInputError(f"An argument cannot be sent: {error}.", "Check the types of the arguments.") from error


def _plain(value: object) -> object:
    match value:
        case PolicyText():
            return dataclasses.asdict(value)
        case Mapping():
            return dict(value)
        case os.PathLike():
            return os.fspath(value)
    raise TypeError(f"JSON has no {type(value).__name__}")


def parse(content: bytes) -> Any:
    """Parses a reply or one of its lines. An empty reply gives None."""
    try:
        return json.loads(content) if content else None
    except ValueError:
        raise UnavailableError("The reply is not JSON, so it is not Outkey's.", "Check the URL.") from None


def failure_in(reply: object) -> OutkeyError | None:
    match reply:
        case {"error": str(code), "message": str(message), "fix": str(fix)}:
            return error_for(code, message, fix)
    return None


def decode(model: type[T], value: object) -> T:
    """Builds a model from JSON. Keys that only a newer daemon sends are ignored."""
    try:
        return cast(T, _decode(model, value))
    except (AttributeError, TypeError, ValueError) as error:
        raise UnavailableError(
            f"The reply is not a valid {model.__name__}: {error}.",
            "Check the URL, and use the SDK that came with the daemon's version.",
        ) from error


def _decode(hint: Any, value: Any) -> Any:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType) and NoneType in arguments:
        return None if value is None else _decode(arguments[0], value)
    # The API leaves out a flag that is false, and a collection that is empty.
    if hint is bool:
        return bool(value)
    if origin is list:
        return [_decode(arguments[0], item) for item in value or ()]
    if origin is dict:
        return dict(value or {})
    if value is None:
        raise ValueError("a value is missing")
    if origin is tuple:
        return tuple(value)
    if hint is datetime:
        # Python 3.10 does not read the Z.
        return datetime.fromisoformat(value.replace("Z", "+00:00"))
    if isinstance(hint, type) and dataclasses.is_dataclass(hint):
        return hint(**{name: _decode(each, value.get(key)) for name, key, each in _fields_of(hint)})
    return value


@cache
def _fields_of(model: type) -> list[tuple[str, str, Any]]:
    return [(name, camel_case(name), hint) for name, hint in get_type_hints(model).items()]


class LineSplitter:
    """Splits JSON Lines. httpx's `iter_lines` would also split at U+2028, which JSON allows inside a string."""

    def __init__(self) -> None:
        self._partial = bytearray()

    def feed(self, chunk: bytes) -> list[bytes]:
        head, newline, tail = chunk.rpartition(b"\n")
        if not newline:
            self._partial += chunk
            return []
        whole, self._partial = bytes(self._partial) + head, bytearray(tail)
        return [line for line in whole.split(b"\n") if line]
