"""Tenants, and what they use."""

from __future__ import annotations

from datetime import datetime
from typing import TYPE_CHECKING

from .._wire import body, camel_case, decode, query, require_known, route
from ..models import Quotas, Tenant, TenantSettings, UsageReport
from .connection import AsyncResource

if TYPE_CHECKING:
    from typing_extensions import Unpack


class AsyncTenants(AsyncResource):
    """Only the host's owner may make these calls."""

    async def create(self, name: str, **settings: Unpack[TenantSettings]) -> Tenant:
        json = body(name=name, **_settings_body(settings))
        return decode(Tenant, await self._connection.once("POST", "/v1/tenants", json))

    async def list(self) -> list[Tenant]:
        reply = await self._connection.get("/v1/tenants")
        return decode(list[Tenant], reply["tenants"])

    async def get(self, name: str) -> Tenant:
        return decode(Tenant, await self._connection.get(route("/v1/tenants/{}", name)))

    async def set(self, name: str, **settings: Unpack[TenantSettings]) -> Tenant:
        """Changes quotas and lifetimes. None removes a setting, and one that is left out stays."""
        path = route("/v1/tenants/{}/settings", name)
        return decode(Tenant, await self._connection.once("POST", path, _settings_body(settings)))

    async def suspend(self, name: str, *, reason: str | None = None) -> Tenant:
        path = route("/v1/tenants/{}/suspend", name)
        return decode(Tenant, await self._connection.once("POST", path, body(reason=reason)))

    async def resume(self, name: str) -> Tenant:
        return decode(Tenant, await self._connection.once("POST", route("/v1/tenants/{}/resume", name)))

    async def remove(self, name: str, *, force: bool = False) -> None:
        """Destroys all that the tenant holds. Without `force`, a running sandbox stops that."""
        await self._connection.once("DELETE", route("/v1/tenants/{}?", name) + query(force=force))


def _settings_body(settings: TenantSettings) -> dict[str, dict[str, object]]:
    require_known(settings, TenantSettings)
    groups: dict[str, dict[str, object]] = {}
    for name, value in settings.items():
        group = "quotas" if name in Quotas.__annotations__ else "lifetimes"
        groups.setdefault(group, {})[camel_case(name)] = value
    return groups


class AsyncUsage(AsyncResource):
    """`by` is `tenant`, `token`, `policy`, `subject` or `label:KEY`. The default for `since` is 30 days ago."""

    async def report(self, *, by: str = "tenant", since: datetime | None = None) -> UsageReport:
        reply = await self._connection.get(f"/v1/usage?{query(by=by, since=since)}")
        rows = [{**row, "key": row.get(by)} for row in reply["usage"]]
        return decode(UsageReport, {**reply, "usage": rows})

    async def metrics(self, *, by: str = "tenant", since: datetime | None = None) -> str:
        """Gives the same figures in Prometheus's text format."""
        return await self._connection.text(f"/v1/usage/metrics?{query(by=by, since=since)}")
