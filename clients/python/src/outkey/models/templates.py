"""Templates and their builds."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from datetime import datetime
from typing import Literal


@dataclass(frozen=True)
class BuildStep:
    """A command of a build that needs its own user, folder or variables."""

    command: str | Sequence[str]
    _: KW_ONLY
    user: str | None = None
    cwd: str | None = None
    env: Mapping[str, str] | None = None


@dataclass(frozen=True, kw_only=True)
class BuildProgress:
    type: Literal["step", "output"]
    text: str


@dataclass(frozen=True, kw_only=True)
class Template:
    """`problem` says why no sandbox can start from the template, if that is so."""

    name: str
    image: str | None
    image_digest: str | None
    created_at: datetime
    created_by: str
    cpus: int | None
    memory_mib: int | None
    disk_mib: int | None
    shared: bool
    problem: str | None
