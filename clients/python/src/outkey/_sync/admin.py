# Generated from _async/admin.py by `npm run format`. Do not edit.
"""What a tenant's admins manage: secrets, policies, guardrails, approvals and tokens."""

from collections.abc import Mapping, Sequence

from .._wire import body, decode, query, route
from ..models import (
    AppliedPolicy,
    Approval,
    Explanation,
    GuardrailTexts,
    IssuedToken,
    Leftovers,
    Limits,
    Policy,
    PolicyInfo,
    PolicyInForce,
    Role,
    SecretInfo,
    StoredSecret,
    Suggestion,
    Token,
)
from .connection import Resource


class Secrets(Resource):
    """Without `subject`, a secret is the shared one. No call reads a value back."""

    def set(
        self, name: str, value: str, *, hosts: Sequence[str] | None = None, subject: str | None = None
    ) -> StoredSecret:
        """Stores or rotates a secret. With `hosts`, no policy can send it elsewhere."""
        reply = self._connection.once("PUT", _secret_path(name, subject), body(value=value, hosts=hosts))
        return decode(StoredSecret, reply)

    def list(self, *, subject: str | None = None, lapsed: bool | None = None) -> list[SecretInfo]:
        """Gives the shared secrets, and then the subjects'. With `lapsed`, only those to be connected again."""
        found = self._connection.items("/v1/secrets", "secrets", subject=subject, lapsed=lapsed)
        return [decode(SecretInfo, secret) for secret in found]

    def remove(self, name: str, *, subject: str | None = None) -> None:
        self._connection.once("DELETE", _secret_path(name, subject))


def _secret_path(name: str, subject: str | None) -> str:
    return route("/v1/secrets/{}", name) if subject is None else route("/v1/subjects/{}/secrets/{}", subject, name)


class Policies(Resource):
    def apply(self, text: str) -> AppliedPolicy:
        """Returns once every sandbox that follows the policy's name is under this text."""
        return decode(AppliedPolicy, self._connection.once("POST", "/v1/policies", body(text=text)))

    def list(self) -> list[PolicyInfo]:
        reply = self._connection.get("/v1/policies")
        return decode(list[PolicyInfo], reply["policies"])

    def get(self, name: str) -> Policy:
        return decode(Policy, self._connection.get(route("/v1/policies/{}", name)))

    def in_force(self, name: str) -> PolicyInForce:
        """Gives the rules with presets expanded, the guardrails, and the grants of the policy's sandboxes."""
        return decode(PolicyInForce, self._connection.get(route("/v1/policies/{}/in-force", name)))

    def limits(self, name: str, *, subject: str | None = None) -> Limits:
        """Without `subject`, a limit that counts for each subject lists those that have used most."""
        path = route("/v1/policies/{}/limits", name)
        return decode(Limits, self._connection.get(f"{path}?{query(subject=subject)}"))

    def suggest(self, request_id: str) -> Suggestion:
        """Says what would let a refused request pass."""
        return decode(Suggestion, self._connection.get(route("/v1/audit/entries/{}/suggestion", request_id)))

    def explain(
        self,
        name: str,
        method: str | None,
        url: str,
        *,
        headers: Mapping[str, str | Sequence[str]] | None = None,
        content: str | None = None,
        git: str | None = None,
        websocket: bool | None = None,
        when_tainted: Sequence[str] | None = None,
    ) -> Explanation:
        """Says what the policy would do with a request, without sending it. A `git` operation has no method."""
        json = body(
            method=method,
            url=url,
            headers=headers,
            body=content,
            git=git,
            websocket=websocket,
            when_tainted=when_tainted,
        )
        return decode(Explanation, self._connection.once("POST", route("/v1/policies/{}/explain", name), json))

    def remove(self, name: str) -> None:
        self._connection.once("DELETE", route("/v1/policies/{}", name))


class Guardrails(Resource):
    """The host's owner changes the whole host's guardrails, unless its client names a tenant."""

    def get(self) -> GuardrailTexts:
        return decode(GuardrailTexts, self._connection.get("/v1/guardrails"))

    def set(self, text: str) -> None:
        self._connection.once("PUT", "/v1/guardrails", body(text=text, file="guardrails"))

    def remove(self) -> None:
        self._connection.once("DELETE", "/v1/guardrails")


class Approvals(Resource):
    def list(self) -> list[Approval]:
        """Gives the requests that an `ask` rule holds."""
        reply = self._connection.get("/v1/approvals")
        return decode(list[Approval], reply["approvals"])

    def get(self, approval_id: str) -> Approval:
        """Shows a question, whatever became of it."""
        return decode(Approval, self._connection.get(route("/v1/approvals/{}", approval_id)))

    def approve(self, approval_id: str, *, note: str | None = None) -> Approval:
        path = route("/v1/approvals/{}/approve", approval_id)
        return decode(Approval, self._connection.once("POST", path, body(note=note)))

    def deny(self, approval_id: str, *, note: str | None = None) -> Approval:
        path = route("/v1/approvals/{}/deny", approval_id)
        return decode(Approval, self._connection.once("POST", path, body(note=note)))


class Tokens(Resource):
    def create(
        self,
        name: str,
        *,
        role: Role,
        policies: Sequence[str] | None = None,
        subjects: Sequence[str] | None = None,
        shared: bool | None = None,
        seconds: int | None = None,
        tenant: str | None = None,
    ) -> IssuedToken:
        """Issues a token. An operator's names its `policies`, and may be held to `subjects`."""
        scope = body(policies=policies, subjects=subjects, shared=shared, tenant=tenant)
        json = body(name=name, role=role, seconds=seconds) | scope
        return decode(IssuedToken, self._connection.once("POST", "/v1/tokens", json))

    def list(self) -> list[Token]:
        reply = self._connection.get("/v1/tokens")
        return decode(list[Token], reply["tokens"])

    def revoke(self, token_id: str, *, stop: bool | None = None) -> Leftovers:
        """Also revokes the tokens that it issued. Gives those, and their sandboxes, which `stop` cuts off."""
        path = route("/v1/tokens/{}/revoke", token_id)
        return decode(Leftovers, self._connection.once("POST", path, body(stop=stop)))

    def confirm(self, token_id: str) -> None:
        """Reactivates a token that a restore has suspended."""
        self._connection.once("POST", route("/v1/tokens/{}/confirm", token_id))
