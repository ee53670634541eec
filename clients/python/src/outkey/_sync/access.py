# Generated from _async/access.py by `npm run format`. Do not edit.
"""What one sandbox may reach."""

from collections.abc import Mapping
from typing import Any

from .._wire import body, decode, route
from ..models import Grant, PolicySources, Taint
from .connection import SandboxResource


class Access(SandboxResource):
    """Each change is in force when its call returns."""

    def policy(self) -> dict[str, Any]:
        """Describes the policy in force, with guardrails, grants and narrowings, in the keys of a policy file."""
        return dict(self._connection.get(f"{self._path}/policy"))

    def sources(self) -> PolicySources:
        return decode(PolicySources, self._connection.get(f"{self._path}/policy/sources"))

    def narrow(self, text: str) -> None:
        """Permanently restricts the sandbox's policy."""
        self._connection.once("POST", f"{self._path}/narrow", body(text=text, file="narrowing"))

    def taints(self) -> list[Taint]:
        reply = self._connection.get(f"{self._path}/taints")
        return decode(list[Taint], reply["taints"])

    def untaint(self, taint: str, *, reason: str) -> None:
        """Lifts a taint, which only an admin may."""
        self._connection.once("POST", f"{self._path}/untaint", body(taint=taint, reason=reason))

    def grant(self, rule: Mapping[str, Any], *, seconds: int, reason: str) -> Grant:
        """Adds an allow rule, written as in a policy, for a time."""
        json = body(rule=rule, seconds=seconds, reason=reason)
        return decode(Grant, self._connection.post(f"{self._path}/grants", json))

    def grants(self) -> list[Grant]:
        reply = self._connection.get(f"{self._path}/grants")
        return decode(list[Grant], reply["grants"])

    def withdraw(self, grant_id: str) -> None:
        self._connection.once("DELETE", route("/v1/grants/{}", grant_id))

    def revoke(self, reason: str) -> list[str]:
        """Cuts off the sandbox and its branches, and gives their ids."""
        reply = self._connection.once("POST", f"{self._path}/revoke", body(reason=reason))
        return decode(list[str], reply["sandboxes"])

    def restore(self) -> None:
        self._connection.once("DELETE", f"{self._path}/revoke")
