"""The audit log's filters, entries and reports."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, TypedDict

AuditKind = Literal["request", "connection", "suppressed", "dns", "lifecycle", "admin"]
AuditResult = Literal["succeeded", "rejected", "unsent", "unknown", "pending"]


class AuditFilter(TypedDict, total=False):
    """The keyword arguments that select entries. `until` is not included, and a naive time is local."""

    sandbox: str | None
    descendants: bool | None
    labels: Mapping[str, str] | None
    subject: str | None
    owner: str | None
    secret: str | None
    shared: bool | None
    host: str | None
    verdict: Literal["allow", "deny"] | None
    results: Sequence[AuditResult] | None
    writes: bool | None
    findings: bool | None
    unseen: bool | None
    quiet: bool | None
    kinds: Sequence[AuditKind] | None
    since: datetime | None
    until: datetime | None


@dataclass(frozen=True, kw_only=True)
class AuditEntry:
    """A request or an action. A field that does not apply to its kind is None or empty."""

    kind: AuditKind
    request_id: str
    time: datetime
    tenant: str
    sandbox: str | None
    vmm: str | None
    subject: str | None
    error: str | None
    reason: str | None
    duration_ms: float | None
    findings: list[str]
    counts: dict[str, int]

    # These describe a guest's request.
    policy: str | None
    policy_hash: str | None
    method: str | None
    scheme: str | None
    host: str | None
    port: int | None
    path: str | None
    verdict: Literal["allow", "deny"] | None
    rule: str | None
    layer: Literal["guardrails", "narrowing"] | None
    operations: list[str]
    approval: dict[str, str] | None
    websocket: bool
    quiet: bool
    secret: str | None
    secret_version: int | None
    withheld_secret: str | None
    subject_secret: str | None
    result: AuditResult | None
    status: int | None
    bytes_sent: int | None
    bytes_received: int | None
    first_byte_ms: float | None
    vendor_request_id: str | None
    scrubbed: int | None
    effect: Literal["read", "write"] | None
    fields: dict[str, str]
    taints: list[str]
    tainted: list[str]
    held_write: bool | None
    database: str | None
    role: str | None
    model: str | None
    input_tokens: int | None
    output_tokens: int | None
    tokens_estimated: bool

    # These describe a caller's action.
    action: str | None
    actor: str | None
    target: str | None
    details: dict[str, Any]
    owner: str | None
    name: str | None
    labels: dict[str, str]
    ancestors: list[str]
    outcome: Literal["failed", "unknown"] | None
    exit_code: int | None
    out_of_memory: bool
    min_duration_ms: float | None


@dataclass(frozen=True, kw_only=True)
class UnknownName:
    kind: str
    name: str
    nearest: str | None


@dataclass(frozen=True, kw_only=True)
class AuditPage:
    """`next` is the following page's `before`. `unknown` is a name in the filter that the log never mentions."""

    entries: list[AuditEntry]
    next: str | None
    unknown: UnknownName | None
    is_incomplete: bool


@dataclass(frozen=True, kw_only=True)
class AuditTotals:
    requests: int
    allowed: int
    denied: int
    failed: int
    writes: int
    unknown_writes: int
    failed_writes: int
    findings: int
    unseen: int
    bytes_sent: int
    bytes_received: int
    input_tokens: int
    output_tokens: int


@dataclass(frozen=True, kw_only=True)
class TimelineBucket:
    time: datetime
    allowed: int
    denied: int


@dataclass(frozen=True, kw_only=True)
class Tally:
    name: str
    requests: int
    denied: int
    failed: int
    last_at: datetime


@dataclass(frozen=True, kw_only=True)
class SandboxTally(Tally):
    """`name` is the sandbox's id."""

    sandbox_name: str | None


@dataclass(frozen=True, kw_only=True)
class TokenTally:
    name: str
    calls: int
    input_tokens: int
    output_tokens: int


@dataclass(frozen=True, kw_only=True)
class SandboxTokenTally(TokenTally):
    """`name` is the sandbox's id."""

    sandbox_name: str | None


@dataclass(frozen=True, kw_only=True)
class TokenTallies:
    """Each list has the most tokens first."""

    sandboxes: list[SandboxTokenTally]
    subjects: list[TokenTally]
    models: list[TokenTally]


@dataclass(frozen=True, kw_only=True)
class AuditSummary:
    """Each list of tallies has the busiest first. `omitted` says how many names each has left out."""

    totals: AuditTotals
    bucket_ms: int
    timeline: list[TimelineBucket]
    hosts: list[Tally]
    secrets: list[Tally]
    sandboxes: list[SandboxTally]
    owners: list[Tally]
    tenants: list[Tally]
    writes: list[Tally]
    denials: list[Tally]
    tokens: TokenTallies
    omitted: dict[str, int]
    unknown: UnknownName | None
    is_incomplete: bool


@dataclass(frozen=True, kw_only=True)
class Remark:
    chain: str | None
    line: int | None
    message: str


@dataclass(frozen=True, kw_only=True)
class Verification:
    """`problems` are signs that the log is not what was written. A crash or retention explains the `notices`."""

    chains: int
    records: int
    problems: list[Remark]
    notices: list[Remark]
