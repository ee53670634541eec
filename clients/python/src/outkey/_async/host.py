"""What the host's owner may do to the daemon and to a fleet's nodes."""

from collections.abc import Callable

from .._wire import body, decode, route
from ..models import ConfigChanges, ConsoleLink, Drained, Health, Node, Unsaved
from .concurrency import notify
from .connection import AsyncResource
from .transport import Call


class AsyncHost(AsyncResource):
    async def health(self) -> Health:
        return decode(Health, await self._connection.get("/healthz"))

    async def metrics(self) -> str:
        """Gives Prometheus's text format."""
        return await self._connection.text("/metrics")

    async def compare_config(self) -> ConfigChanges:
        """Gives the keys of config.yaml that differ from those in force."""
        return decode(ConfigChanges, await self._connection.get("/v1/config"))

    async def reload(self) -> ConfigChanges:
        return decode(ConfigChanges, await self._connection.once("POST", "/v1/config/reload"))

    async def console_link(self) -> ConsoleLink:
        return decode(ConsoleLink, await self._connection.once("POST", "/v1/console/links", {}))

    async def save_all(self) -> list[Unsaved]:
        """Saves every running sandbox of this node, and gives those that it could not."""
        reply = await self._connection.once("POST", "/v1/snapshots")
        return decode(list[Unsaved], reply["unsaved"])

    async def shut_down(self) -> None:
        """Returns when the daemon has begun to stop. It is not retried, since that would start a stopped daemon."""
        await self._connection.transport.json(Call("POST", "/v1/shutdown", deadline=self._connection.deadline()))


class AsyncNodes(AsyncResource):
    async def drain(
        self, name: str, *, wait_seconds: int | None = None, on_progress: Callable[[Drained], object] | None = None
    ) -> list[Drained]:
        """Moves a node's sandboxes to other nodes, and says what became of each."""
        call = Call("POST", route("/v1/nodes/{}/drain", name), json=body(wait_seconds=wait_seconds))
        outcomes = []
        async with self._connection.lines(call) as lines:
            async for line in lines:
                outcomes.append(decode(Drained, line))
                if on_progress:
                    await notify(on_progress, outcomes[-1])
        return outcomes

    async def undrain(self, name: str) -> None:
        await self._connection.once("DELETE", route("/v1/nodes/{}/drain", name))

    async def remove(self, name: str) -> None:
        await self._connection.once("DELETE", route("/v1/nodes/{}", name))

    async def list(self) -> list[Node]:
        reply = await self._connection.get("/v1/nodes")
        return decode(list[Node], reply["nodes"])
