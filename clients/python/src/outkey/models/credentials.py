"""Secrets, API tokens, subjects and their consent."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from .sandboxes import SandboxInfo

Role = Literal["admin", "operator", "approver", "auditor"]


@dataclass(frozen=True, kw_only=True)
class StoredSecret:
    name: str
    subject: str | None
    version: int
    hosts: list[str]
    warnings: list[str]


@dataclass(frozen=True, kw_only=True)
class SecretInfo:
    name: str
    subject: str | None
    version: int
    hosts: list[str]
    source: str | None
    account: str | None
    updated_at: datetime
    lapsed_at: datetime | None


@dataclass(frozen=True, kw_only=True)
class Token:
    id: str
    tenant: str
    name: str
    role: Role
    policies: list[str]
    subjects: list[str]
    created_by: str
    expires_at: datetime
    suspended: bool
    shared: bool


@dataclass(frozen=True, kw_only=True)
class IssuedToken(Token):
    """A new token, whose value is never shown again."""

    token: str = field(repr=False)
    is_new_tenant: bool


@dataclass(frozen=True, kw_only=True)
class Leftovers:
    """What a revoked token had made."""

    tokens: list[Token]
    sandboxes: list[SandboxInfo]


@dataclass(frozen=True, kw_only=True)
class SubjectSummary:
    subject: str
    secrets: int
    lapsed: int


@dataclass(frozen=True, kw_only=True)
class SubjectCredential:
    credential: str
    secret: str
    state: Literal["set", "missing", "lapsed"]
    account: str | None
    connectable: bool


@dataclass(frozen=True, kw_only=True)
class RemovedSubject:
    secrets: list[str]
    sandboxes: list[str]


@dataclass(frozen=True, kw_only=True)
class StartedConsent:
    """A consent that waits for its user to visit `url`."""

    url: str
    expires_at: datetime


@dataclass(frozen=True, kw_only=True)
class StartedDeviceConsent(StartedConsent):
    id: str
    user_code: str
    interval_seconds: float


@dataclass(frozen=True, kw_only=True)
class Connected:
    state: Literal["connected"]
    policy: str
    credential: str
    subject: str | None
    secret: str
    version: int
    account: str | None
    missing_scopes: list[str]
