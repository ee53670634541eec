# Generated from _async/audit.py by `npm run format`. Do not edit.
"""The audit log."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager
from datetime import datetime
from typing import TYPE_CHECKING, Literal

from .._wire import decode, query, require_known, route
from ..models import AuditEntry, AuditFilter, AuditPage, AuditSummary, Verification
from .connection import Resource
from .transport import Call

if TYPE_CHECKING:
    from typing_extensions import Unpack

_MAX_PAGE_ENTRIES = 1000


class Audit(Resource):
    """A token reads its own tenant's entries. Entries hold guests' text, which is untrusted."""

    def page(
        self,
        *,
        order: Literal["newest", "oldest"] = "newest",
        limit: int = 100,
        before: str | None = None,
        **filters: Unpack[AuditFilter],
    ) -> AuditPage:
        """Gives up to 1,000 entries. `before` is the `next` of the previous page."""
        parameters = _filter_query(filters, order=order, limit=limit, before=before)
        return decode(AuditPage, self._connection.get(f"/v1/audit?{parameters}"))

    def entries(
        self, *, order: Literal["newest", "oldest"] = "oldest", **filters: Unpack[AuditFilter]
    ) -> Iterator[AuditEntry]:
        """Yields every entry that matches, holding one page at a time."""
        before = None
        while True:
            page = self.page(order=order, limit=_MAX_PAGE_ENTRIES, before=before, **filters)
            yield from page.entries
            if (before := page.next) is None:
                return

    def get(self, request_id: str) -> AuditEntry:
        """Finds an entry by its `request_id`, or by a prefix that only one has."""
        return decode(AuditEntry, self._connection.get(route("/v1/audit/entries/{}", request_id)))

    def summary(self, **filters: Unpack[AuditFilter]) -> AuditSummary:
        return decode(AuditSummary, self._connection.get(f"/v1/audit/summary?{_filter_query(filters)}"))

    def export(
        self, *, since: datetime | None = None, until: datetime | None = None
    ) -> AbstractContextManager[Iterator[bytes]]:
        """Streams the tenant's signed export, which `outkey audit verify FILE --key KEY` checks anywhere."""
        return self._connection.chunks(Call("GET", f"/v1/audit/export?{query(since=since, until=until)}"))

    def public_key(self) -> str:
        """Gives the key that verifies exports, as PEM."""
        reply = self._connection.get("/v1/audit/key")
        return decode(str, reply["publicKey"])

    def verify(self) -> Verification:
        """Verifies the whole log, which only the host's owner may."""
        return decode(Verification, self._connection.get("/v1/audit/verify"))


def _filter_query(filters: AuditFilter, **paging: object) -> str:
    require_known(filters, AuditFilter)
    parameters: dict[str, object] = {**filters, **paging}
    parameters["label"] = parameters.pop("labels", None)
    return query(**parameters)
