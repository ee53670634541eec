"""The client, which creates and finds sandboxes and holds the other groups of calls."""

from __future__ import annotations

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

from .. import _cli
from .._endpoint import StrPath, find_endpoint
from .._wire import body, decode, query, require_known, resolve_policy, route
from ..errors import ConnectionLostError
from ..models import SandboxInfo, SandboxSettings, SandboxState, TreeRow
from .admin import AsyncApprovals, AsyncGuardrails, AsyncPolicies, AsyncSecrets, AsyncTokens
from .audit import AsyncAudit
from .concurrency import run_blocking
from .connection import AsyncConnection
from .host import AsyncHost, AsyncNodes
from .sandbox import AsyncSandbox
from .subjects import AsyncConsents, AsyncSubjects
from .templates import AsyncTemplates
from .tenants import AsyncTenants, AsyncUsage
from .transport import Call

if TYPE_CHECKING:
    from typing_extensions import Unpack


class AsyncOutkey:
    """A client of one daemon.

    Args:
        url: A daemon's TCP port. The default is `OUTKEY_URL`, else the local daemon, which is started if necessary.
        token: The default is `OUTKEY_TOKEN`.
        ca: A PEM file with the roots for the daemon's certificate, in place of the system's.
        home: The local daemon's data directory. The default is `OUTKEY_HOME`.
        tenant: The tenant that the host's owner works in. The default is `OUTKEY_TENANT`.
        timeout: The most seconds for each call that is not a stream. The default is no limit.
        reconnect_seconds: How long to retry a lost connection.
    """

    def __init__(
        self,
        *,
        url: str | None = None,
        token: str | None = None,
        ca: StrPath | None = None,
        home: StrPath | None = None,
        tenant: str | None = None,
        timeout: float | None = None,
        reconnect_seconds: float = 60,
    ) -> None:
        endpoint = find_endpoint(url=url, token=token, ca=ca, home=home, tenant=tenant)
        self._connection = connection = AsyncConnection(endpoint, timeout=timeout, reconnect_seconds=reconnect_seconds)
        self.secrets = AsyncSecrets(connection)
        self.subjects = AsyncSubjects(connection)
        self.consents = AsyncConsents(connection)
        self.policies = AsyncPolicies(connection)
        self.guardrails = AsyncGuardrails(connection)
        self.approvals = AsyncApprovals(connection)
        self.tokens = AsyncTokens(connection)
        self.templates = AsyncTemplates(connection)
        self.audit = AsyncAudit(connection)
        self.usage = AsyncUsage(connection)
        self.tenants = AsyncTenants(connection)
        self.host = AsyncHost(connection)
        self.nodes = AsyncNodes(connection)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._connection.endpoint}>"

    async def __aenter__(self) -> AsyncOutkey:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """Closes the client's connections. Only the sandboxes of `run` end with them."""
        await self._connection.transport.aclose()

    async def create(self, *, repo: StrPath | None = None, **settings: Unpack[SandboxSettings]) -> AsyncSandbox:
        """Starts a sandbox that lasts until it is removed. An interrupted call may still make one.

        `repo` is a folder whose git repository is copied into the guest, with its uncommitted work. It excludes `env`.
        """
        json = _settings_body(settings)
        if repo is None:
            return self._handle(await self._connection.post("/v1/sandboxes", json))
        endpoint = self._connection.endpoint
        return await self.get(await run_blocking(lambda: _cli.create_with_repository(endpoint, repo, json)))

    @asynccontextmanager
    async def run(self, **settings: Unpack[SandboxSettings]) -> AsyncIterator[AsyncSandbox]:
        """Starts a sandbox that lasts as long as the block. The daemon removes it even if this program is killed."""
        async with self._connection.lines(Call("POST", "/v1/runs", json=_settings_body(settings))) as lines:
            info = await anext(lines, None)
            if info is None:
                raise ConnectionLostError("The daemon went away before the sandbox had started.", "Try again.")
            yield self._handle(info)

    async def get(self, sandbox: str) -> AsyncSandbox:
        """Finds a sandbox by its id, its name, or a prefix of its id."""
        return self._handle(await self._connection.get(route("/v1/sandboxes/{}", sandbox)))

    async def tree(
        self,
        *,
        labels: Mapping[str, str] | None = None,
        state: SandboxState | None = None,
        subject: str | None = None,
        search: str | None = None,
        family: str | None = None,
    ) -> list[TreeRow]:
        """Lists sandboxes under their ancestors, as `outkey ls --tree` does."""
        selection = query(label=labels, state=state, subject=subject, search=search, family=family)
        reply = await self._connection.get(f"/v1/sandbox-tree?{selection}")
        return [decode(TreeRow, row) for row in reply["rows"]]

    async def list(
        self, *, labels: Mapping[str, str] | None = None, state: SandboxState | None = None, subject: str | None = None
    ) -> list[AsyncSandbox]:
        """Lists the sandboxes that match all that is given, oldest first."""
        found = self._connection.items("/v1/sandboxes", "sandboxes", label=labels, state=state, subject=subject)
        return [self._handle(info) async for info in found]

    def _handle(self, info: object) -> AsyncSandbox:
        return AsyncSandbox(self._connection, decode(SandboxInfo, info))


def _settings_body(settings: SandboxSettings) -> dict[str, object]:
    require_known(settings, SandboxSettings)
    fields: dict[str, object] = {**settings}
    fields["from_"] = fields.pop("from_checkpoint", None)
    fields["policy"] = resolve_policy(settings.get("policy"))
    fields["narrow"] = resolve_policy(settings.get("narrow"))
    return body(**fields)
