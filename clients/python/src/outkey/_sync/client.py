# Generated from _async/client.py by `npm run format`. Do not edit.
"""The client, which creates and finds sandboxes and holds the other groups of calls."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING

from .. import _cli
from .._endpoint import StrPath, find_endpoint
from .._wire import body, decode, query, require_known, resolve_policy, route
from ..errors import ConnectionLostError
from ..models import SandboxInfo, SandboxSettings, SandboxState, TreeRow
from .admin import Approvals, Guardrails, Policies, Secrets, Tokens
from .audit import Audit
from .concurrency import run_blocking
from .connection import Connection
from .host import Host, Nodes
from .sandbox import Sandbox
from .subjects import Consents, Subjects
from .templates import Templates
from .tenants import Tenants, Usage
from .transport import Call

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Outkey:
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
        self._connection = connection = Connection(endpoint, timeout=timeout, reconnect_seconds=reconnect_seconds)
        self.secrets = Secrets(connection)
        self.subjects = Subjects(connection)
        self.consents = Consents(connection)
        self.policies = Policies(connection)
        self.guardrails = Guardrails(connection)
        self.approvals = Approvals(connection)
        self.tokens = Tokens(connection)
        self.templates = Templates(connection)
        self.audit = Audit(connection)
        self.usage = Usage(connection)
        self.tenants = Tenants(connection)
        self.host = Host(connection)
        self.nodes = Nodes(connection)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._connection.endpoint}>"

    def __enter__(self) -> Outkey:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def close(self) -> None:
        """Closes the client's connections. Only the sandboxes of `run` end with them."""
        self._connection.transport.close()

    def create(self, *, repo: StrPath | None = None, **settings: Unpack[SandboxSettings]) -> Sandbox:
        """Starts a sandbox that lasts until it is removed. An interrupted call may still make one.

        `repo` is a folder whose git repository is copied into the guest, with its uncommitted work. It excludes `env`.
        """
        json = _settings_body(settings)
        if repo is None:
            return self._handle(self._connection.post("/v1/sandboxes", json))
        endpoint = self._connection.endpoint
        return self.get(run_blocking(lambda: _cli.create_with_repository(endpoint, repo, json)))

    @contextmanager
    def run(self, **settings: Unpack[SandboxSettings]) -> Iterator[Sandbox]:
        """Starts a sandbox that lasts as long as the block. The daemon removes it even if this program is killed."""
        with self._connection.lines(Call("POST", "/v1/runs", json=_settings_body(settings))) as lines:
            info = next(lines, None)
            if info is None:
                raise ConnectionLostError("The daemon went away before the sandbox had started.", "Try again.")
            yield self._handle(info)

    def get(self, sandbox: str) -> Sandbox:
        """Finds a sandbox by its id, its name, or a prefix of its id."""
        return self._handle(self._connection.get(route("/v1/sandboxes/{}", sandbox)))

    def tree(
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
        reply = self._connection.get(f"/v1/sandbox-tree?{selection}")
        return [decode(TreeRow, row) for row in reply["rows"]]

    def list(
        self, *, labels: Mapping[str, str] | None = None, state: SandboxState | None = None, subject: str | None = None
    ) -> list[Sandbox]:
        """Lists the sandboxes that match all that is given, oldest first."""
        found = self._connection.items("/v1/sandboxes", "sandboxes", label=labels, state=state, subject=subject)
        return [self._handle(info) for info in found]

    def _handle(self, info: object) -> Sandbox:
        return Sandbox(self._connection, decode(SandboxInfo, info))


def _settings_body(settings: SandboxSettings) -> dict[str, object]:
    require_known(settings, SandboxSettings)
    fields: dict[str, object] = {**settings}
    fields["from_"] = fields.pop("from_checkpoint", None)
    fields["policy"] = resolve_policy(settings.get("policy"))
    fields["narrow"] = resolve_policy(settings.get("narrow"))
    return body(**fields)
