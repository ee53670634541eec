"""Tenants and their usage, the daemon, and a fleet's nodes."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, TypedDict


class TenantSettings(TypedDict, total=False):
    """The keyword arguments that set a tenant's quotas and lifetimes. None removes a setting."""

    sandboxes: int | None
    memory_mib: int | None
    stored_mib: int | None
    default_seconds: int | None
    max_seconds: int | None
    default_idle_seconds: int | None
    max_idle_seconds: int | None


@dataclass(frozen=True, kw_only=True)
class Quotas:
    sandboxes: int | None
    memory_mib: int | None
    stored_mib: int | None


@dataclass(frozen=True, kw_only=True)
class Lifetimes:
    default_seconds: int | None
    max_seconds: int | None
    default_idle_seconds: int | None
    max_idle_seconds: int | None


@dataclass(frozen=True, kw_only=True)
class Holdings:
    sandboxes: int
    running: int
    memory_mib: int
    stored_bytes: int
    secrets: int
    policies: int
    templates: int
    tokens: int


@dataclass(frozen=True, kw_only=True)
class Tenant:
    """`suspended` is the reason, while the tenant is suspended."""

    name: str
    suspended: str | None
    quotas: Quotas
    lifetimes: Lifetimes
    holds: Holdings


@dataclass(frozen=True, kw_only=True)
class UsageRow:
    """`key` is the tenant, token, policy, subject or label's value that the report is grouped by."""

    tenant: str
    key: str | None
    sandbox_seconds: float
    cpu_seconds: float
    stored_bytes: int
    requests: int


@dataclass(frozen=True, kw_only=True)
class UsageReport:
    since: str
    usage: list[UsageRow]


@dataclass(frozen=True, kw_only=True)
class Health:
    status: str
    version: str | None
    pid: int | None
    warm: int | None


@dataclass(frozen=True, kw_only=True)
class ConfigChanges:
    reloadable: list[str]
    need_restart: list[str]


@dataclass(frozen=True, kw_only=True)
class ConsoleLink:
    url: str = field(repr=False)
    actor: str
    expires_at: datetime


@dataclass(frozen=True, kw_only=True)
class Unsaved:
    sandbox: str
    problem: str


@dataclass(frozen=True, kw_only=True)
class Node:
    id: str
    name: str
    address: str
    vmm: str
    is_this: bool
    state: Literal["active", "draining", "stopped", "lost"]
    sandboxes: int
    running: int
    free_sandboxes: int
    free_memory_mib: int


@dataclass(frozen=True, kw_only=True)
class Drained:
    """`to` is the sandbox's new node, or None if the sandbox stayed or has ended."""

    sandbox: str
    to: str | None
    problem: str | None
