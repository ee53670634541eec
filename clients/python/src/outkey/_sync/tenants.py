# Generated from _async/tenants.py by `npm run format`. Do not edit.
"""Tenants, and what they use."""

from __future__ import annotations

from datetime import datetime
from typing import TYPE_CHECKING

from .._wire import body, camel_case, decode, query, require_known, route
from ..models import Quotas, Tenant, TenantSettings, UsageReport
from .connection import Resource

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Tenants(Resource):
    """Only the host's owner may make these calls."""

    def create(self, name: str, **settings: Unpack[TenantSettings]) -> Tenant:
        json = body(name=name, **_settings_body(settings))
        return decode(Tenant, self._connection.once("POST", "/v1/tenants", json))

    def list(self) -> list[Tenant]:
        reply = self._connection.get("/v1/tenants")
        return decode(list[Tenant], reply["tenants"])

    def get(self, name: str) -> Tenant:
        return decode(Tenant, self._connection.get(route("/v1/tenants/{}", name)))

    def set(self, name: str, **settings: Unpack[TenantSettings]) -> Tenant:
        """Changes quotas and lifetimes. None removes a setting, and one that is left out stays."""
        path = route("/v1/tenants/{}/settings", name)
        return decode(Tenant, self._connection.once("POST", path, _settings_body(settings)))

    def suspend(self, name: str, *, reason: str | None = None) -> Tenant:
        path = route("/v1/tenants/{}/suspend", name)
        return decode(Tenant, self._connection.once("POST", path, body(reason=reason)))

    def resume(self, name: str) -> Tenant:
        return decode(Tenant, self._connection.once("POST", route("/v1/tenants/{}/resume", name)))

    def remove(self, name: str, *, force: bool = False) -> None:
        """Destroys all that the tenant holds. Without `force`, a running sandbox stops that."""
        self._connection.once("DELETE", route("/v1/tenants/{}?", name) + query(force=force))


def _settings_body(settings: TenantSettings) -> dict[str, dict[str, object]]:
    require_known(settings, TenantSettings)
    groups: dict[str, dict[str, object]] = {}
    for name, value in settings.items():
        group = "quotas" if name in Quotas.__annotations__ else "lifetimes"
        groups.setdefault(group, {})[camel_case(name)] = value
    return groups


class Usage(Resource):
    """`by` is `tenant`, `token`, `policy`, `subject` or `label:KEY`. The default for `since` is 30 days ago."""

    def report(self, *, by: str = "tenant", since: datetime | None = None) -> UsageReport:
        reply = self._connection.get(f"/v1/usage?{query(by=by, since=since)}")
        rows = [{**row, "key": row.get(by)} for row in reply["usage"]]
        return decode(UsageReport, {**reply, "usage": rows})

    def metrics(self, *, by: str = "tenant", since: datetime | None = None) -> str:
        """Gives the same figures in Prometheus's text format."""
        return self._connection.text(f"/v1/usage/metrics?{query(by=by, since=since)}")
