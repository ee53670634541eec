"""The audit log."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager
from datetime import datetime
from typing import TYPE_CHECKING, Literal

from .._wire import decode, query, require_known, route
from ..models import AuditEntry, AuditFilter, AuditPage, AuditSummary, Verification
from .connection import AsyncResource
from .transport import Call

if TYPE_CHECKING:
    from typing_extensions import Unpack

_MAX_PAGE_ENTRIES = 1000


class AsyncAudit(AsyncResource):
    """A token reads its own tenant's entries. Entries hold guests' text, which is untrusted."""

    async def page(
        self,
        *,
        order: Literal["newest", "oldest"] = "newest",
        limit: int = 100,
        before: str | None = None,
        **filters: Unpack[AuditFilter],
    ) -> AuditPage:
        """Gives up to 1,000 entries. `before` is the `next` of the previous page."""
        parameters = _filter_query(filters, order=order, limit=limit, before=before)
        return decode(AuditPage, await self._connection.get(f"/v1/audit?{parameters}"))

    async def entries(
        self, *, order: Literal["newest", "oldest"] = "oldest", **filters: Unpack[AuditFilter]
    ) -> AsyncIterator[AuditEntry]:
        """Yields every entry that matches, holding one page at a time."""
        before = None
        while True:
            page = await self.page(order=order, limit=_MAX_PAGE_ENTRIES, before=before, **filters)
            for entry in page.entries:
                yield entry
            if (before := page.next) is None:
                return

    async def get(self, request_id: str) -> AuditEntry:
        """Finds an entry by its `request_id`, or by a prefix that only one has."""
        return decode(AuditEntry, await self._connection.get(route("/v1/audit/entries/{}", request_id)))

    async def summary(self, **filters: Unpack[AuditFilter]) -> AuditSummary:
        return decode(AuditSummary, await self._connection.get(f"/v1/audit/summary?{_filter_query(filters)}"))

    def export(
        self, *, since: datetime | None = None, until: datetime | None = None
    ) -> AbstractAsyncContextManager[AsyncIterator[bytes]]:
        """Streams the tenant's signed export, which `outkey audit verify FILE --key KEY` checks anywhere."""
        return self._connection.chunks(Call("GET", f"/v1/audit/export?{query(since=since, until=until)}"))

    async def public_key(self) -> str:
        """Gives the key that verifies exports, as PEM."""
        reply = await self._connection.get("/v1/audit/key")
        return decode(str, reply["publicKey"])

    async def verify(self) -> Verification:
        """Verifies the whole log, which only the host's owner may."""
        return decode(Verification, await self._connection.get("/v1/audit/verify"))


def _filter_query(filters: AuditFilter, **paging: object) -> str:
    require_known(filters, AuditFilter)
    parameters: dict[str, object] = {**filters, **paging}
    parameters["label"] = parameters.pop("labels", None)
    return query(**parameters)
