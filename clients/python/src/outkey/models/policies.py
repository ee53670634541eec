"""Policies, and what changes or asks about them while a sandbox runs."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

Verdict = Literal["allow", "ask", "deny"]


@dataclass(frozen=True)
class PolicyText:
    """A policy's YAML. `file` is the name that error messages give it."""

    text: str
    file: str = "policy"


@dataclass(frozen=True, kw_only=True)
class AppliedPolicy:
    name: str
    hash: str
    warnings: list[str]


@dataclass(frozen=True, kw_only=True)
class PolicyInfo:
    name: str
    hash: str
    updated_at: datetime


@dataclass(frozen=True, kw_only=True)
class Policy:
    name: str
    hash: str
    text: str
    rules: list[dict[str, Any]]


@dataclass(frozen=True, kw_only=True)
class TaintedOutcome:
    """What would become of a request if its sandbox had these taints."""

    taints: list[str]
    verdict: Verdict
    rule: str | None


@dataclass(frozen=True, kw_only=True)
class Explanation:
    """What a policy would do with a request. `from_` is the preset, grant or layer that the rule comes from."""

    verdict: Verdict
    rule: str | None
    credential: str | None
    secret: str | None
    line: int | None
    reason: str | None
    from_: str | None
    operations: list[str]
    limits: list[str]
    taints: list[str]
    when_tainted: list[TaintedOutcome]
    effect: Literal["read", "write"] | None
    fields: dict[str, str]


@dataclass(frozen=True, kw_only=True)
class GuardrailTexts:
    host: str | None
    tenant: str | None


@dataclass(frozen=True, kw_only=True)
class Grant:
    id: str
    sandbox: str
    rule: dict[str, Any]
    reason: str
    actor: str
    expires_at: datetime


@dataclass(frozen=True, kw_only=True)
class PolicySources:
    name: str
    text: str
    revoked: str | None
    narrowings: list[str]
    grants: list[Grant]
    taints: list[str]
    holds_writes: bool


@dataclass(frozen=True, kw_only=True)
class Taint:
    """`source` is the sandbox whose request set it, which may be an ancestor."""

    name: str
    since: datetime
    rule: str
    source: str


@dataclass(frozen=True, kw_only=True)
class GrantInForce(Grant):
    """A grant that no longer `fits` the policy has no effect."""

    fits: bool


@dataclass(frozen=True, kw_only=True)
class GuardrailsInForce:
    name: str
    hash: str
    is_ceiling: bool
    rules: list[dict[str, Any]]
    unread: list[str]


@dataclass(frozen=True, kw_only=True)
class PolicyInForce(Policy):
    """`digest` changes whenever the policy's text or the guardrails do."""

    digest: str
    unread: list[str]
    guardrails: list[GuardrailsInForce]
    grants: list[GrantInForce]


@dataclass(frozen=True, kw_only=True)
class Counter:
    subject: str | None
    used: int
    resets_at: datetime | None


@dataclass(frozen=True, kw_only=True)
class Limit:
    """With `has_more`, more subjects have a counter than are listed."""

    kind: Literal["rate", "budget", "tokens"]
    label: str
    count: int
    period_seconds: int
    is_guardrail: bool
    per_subject: bool
    counters: list[Counter]
    has_more: bool


@dataclass(frozen=True, kw_only=True)
class Limits:
    limits: list[Limit]
    omitted: int


@dataclass(frozen=True, kw_only=True)
class Offer:
    """An allow rule, as `access.grant` takes it."""

    rule: dict[str, Any]
    yaml: str
    verdict: Literal["allow", "ask"]
    secret: str | None
    also_allows: list[str]


@dataclass(frozen=True, kw_only=True)
class Suggestion:
    """`sandbox` is None if there is none to give a grant to."""

    outcome: Literal["offered", "passes", "blocked", "unknown"]
    obstacle: Literal["deny_rule", "guardrails", "narrowing", "taint", "revocation", "other"] | None
    reason: str
    offers: list[Offer]
    sandbox: str | None


@dataclass(frozen=True, kw_only=True)
class Task:
    """The sandbox that asks, as it is now."""

    name: str | None
    taints: list[str]


@dataclass(frozen=True, kw_only=True)
class Approval:
    """A request that is held until someone answers. The guest wrote its URL, headers and body."""

    id: str
    sandbox: str
    task: Task | None
    method: str
    url: str
    operations: list[str]
    headers: list[tuple[str, str]]
    body: str
    is_body_cut: bool
    has_pack: bool | None
    is_held_write: bool | None
    state: Literal["pending", "approved", "denied", "used", "withdrawn", "expired"]
    by: str | None
    note: str | None
    is_client_waiting: bool
    is_delivered: bool
    rule: str
    reason: str | None
    secret: str | None
    created_at: datetime
    expires_at: datetime
