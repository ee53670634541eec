"""Sandboxes, with their commands, files, ports and repositories."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from os import PathLike
from typing import Literal, TypedDict

from .policies import PolicyText

SandboxState = Literal["creating", "running", "pausing", "paused", "resuming", "crashed", "deleting"]


class SandboxSettings(TypedDict, total=False):
    """The keyword arguments of `create` and `run`. A policy is an applied policy's name, a file or a text."""

    name: str | None
    labels: Mapping[str, str] | None
    env: Mapping[str, str] | None
    subject: str | None
    policy: str | PathLike[str] | PolicyText | None
    narrow: PathLike[str] | PolicyText | None
    template: str | None
    from_checkpoint: str | None
    from_disk: bool | None
    cpus: int | None
    memory_mib: int | None
    disk_mib: int | None
    max_processes: int | None
    idle_seconds: int | None
    lifetime_seconds: int | None
    checkpoint_seconds: int | None
    keep_checkpoints: int | None


@dataclass(frozen=True, kw_only=True)
class RepositoryInfo:
    path: str
    subfolder: str
    base: str | None
    start: str
    tree: str
    sent_at: datetime
    pulled: str | None


@dataclass(frozen=True, kw_only=True)
class SandboxInfo:
    id: str
    name: str | None
    labels: dict[str, str]
    subject: str | None
    taints: list[str]
    holds_writes: bool
    repository: RepositoryInfo | None
    state: SandboxState
    policy: str
    template: str | None
    created_at: datetime
    created_by: str
    tenant: str
    owner: str
    last_used_at: datetime | None
    parent: str | None
    ancestors: list[str]
    revoked: str | None
    notice: str | None
    machine: str | None
    snapshot: str | None
    durable: bool
    node: str | None
    vmm: str
    isolation: Literal["hardware", "software", "emulation"]
    cpus: int | None
    memory_mib: int | None
    disk_mib: int | None
    max_processes: int
    idle_seconds: int | None
    expires_at: datetime | None
    checkpoint_seconds: int | None
    keep_checkpoints: int


@dataclass(frozen=True, kw_only=True)
class TreeRow:
    """A row that does not match is the ancestor of one that does. Its `sandbox` is None if removed or hidden."""

    id: str
    tenant: str
    guides: list[Literal["none", "pass", "fork", "last"]]
    branches: int
    folded: bool
    matches: bool
    sandbox: SandboxInfo | None
    removed: bool


@dataclass(frozen=True, kw_only=True)
class Checkpoint:
    id: str
    sandbox: str
    name: str | None
    kind: Literal["manual", "rolling", "rescue"]
    snapshot: str
    created_at: datetime


@dataclass(frozen=True, kw_only=True)
class Output:
    """A piece of a command's output, which may end in the middle of a character."""

    stream: Literal["stdout", "stderr"]
    data: bytes


@dataclass(frozen=True, kw_only=True)
class ExecResult:
    """How a command ended. `stdout` and `stderr` hold the first 4 MiB of each stream."""

    exit_code: int
    stdout: str
    stderr: str
    truncated: bool
    out_of_memory: bool


@dataclass(frozen=True, kw_only=True)
class ProcessInfo:
    id: str
    pid: int
    command: str
    pty: bool
    output_bytes: int
    exit_code: int | None


@dataclass(frozen=True, kw_only=True)
class FileInfo:
    name: str
    type: Literal["file", "directory", "symlink", "other"]
    size: int
    mode: int
    uid: int
    gid: int
    modified_ms: float
    target: str | None


@dataclass(frozen=True, kw_only=True)
class FileEvent:
    type: Literal["ready", "create", "write", "chmod", "remove", "rename", "overflow"]
    path: str


@dataclass(frozen=True, kw_only=True)
class OpenPort:
    """A forwarded port. A raw TCP port has no token."""

    port: int
    url: str = field(repr=False)
    token: str | None = field(repr=False)


@dataclass(frozen=True, kw_only=True)
class ChangedFile:
    """A file that the guest changed. `caution` says why it deserves a close look, such as `CI` or `hook`."""

    path: str
    status: Literal["added", "modified", "deleted"]
    caution: str | None


@dataclass(frozen=True, kw_only=True)
class Change:
    files: list[ChangedFile]
    notices: list[str]


@dataclass(frozen=True, kw_only=True)
class Pulled(Change):
    branch: str
    commit: str


@dataclass(frozen=True, kw_only=True)
class Write:
    """A request that changed something. The guest wrote `request`."""

    time: datetime
    request_id: str
    request: str
    status: int | None
    error: str | None


@dataclass(frozen=True, kw_only=True)
class Rollback(SandboxInfo):
    """The sandbox, and the writes since the checkpoint. `writes` is None if the audit log cannot be read."""

    writes: list[Write] | None
    has_more_writes: bool
