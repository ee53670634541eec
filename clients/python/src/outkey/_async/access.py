"""What one sandbox may reach."""

from collections.abc import Mapping
from typing import Any

from .._wire import body, decode, route
from ..models import Grant, PolicySources, Taint
from .connection import AsyncSandboxResource


class AsyncAccess(AsyncSandboxResource):
    """Each change is in force when its call returns."""

    async def policy(self) -> dict[str, Any]:
        """Describes the policy in force, with guardrails, grants and narrowings, in the keys of a policy file."""
        return dict(await self._connection.get(f"{self._path}/policy"))

    async def sources(self) -> PolicySources:
        return decode(PolicySources, await self._connection.get(f"{self._path}/policy/sources"))

    async def narrow(self, text: str) -> None:
        """Permanently restricts the sandbox's policy."""
        await self._connection.once("POST", f"{self._path}/narrow", body(text=text, file="narrowing"))

    async def taints(self) -> list[Taint]:
        reply = await self._connection.get(f"{self._path}/taints")
        return decode(list[Taint], reply["taints"])

    async def untaint(self, taint: str, *, reason: str) -> None:
        """Lifts a taint, which only an admin may."""
        await self._connection.once("POST", f"{self._path}/untaint", body(taint=taint, reason=reason))

    async def grant(self, rule: Mapping[str, Any], *, seconds: int, reason: str) -> Grant:
        """Adds an allow rule, written as in a policy, for a time."""
        json = body(rule=rule, seconds=seconds, reason=reason)
        return decode(Grant, await self._connection.post(f"{self._path}/grants", json))

    async def grants(self) -> list[Grant]:
        reply = await self._connection.get(f"{self._path}/grants")
        return decode(list[Grant], reply["grants"])

    async def withdraw(self, grant_id: str) -> None:
        await self._connection.once("DELETE", route("/v1/grants/{}", grant_id))

    async def revoke(self, reason: str) -> list[str]:
        """Cuts off the sandbox and its branches, and gives their ids."""
        reply = await self._connection.once("POST", f"{self._path}/revoke", body(reason=reason))
        return decode(list[str], reply["sandboxes"])

    async def restore(self) -> None:
        await self._connection.once("DELETE", f"{self._path}/revoke")
