"""End users, and their consent."""

from .._wire import PolicySource, body, decode, query, resolve_policy, route
from ..models import Connected, RemovedSubject, StartedConsent, StartedDeviceConsent, SubjectCredential, SubjectSummary
from .concurrency import sleep
from .connection import AsyncResource


class AsyncSubjects(AsyncResource):
    async def credentials(self, subject: str, *, policy: str) -> list[SubjectCredential]:
        """Says which of an applied policy's keys the subject has, lacks, or must connect again."""
        reply = await self._connection.get(route("/v1/subjects/{}/credentials?", subject) + query(policy=policy))
        return decode(list[SubjectCredential], reply["credentials"])

    async def revoke(self, subject: str, reason: str) -> list[str]:
        """Cuts off all that works for the subject, now and later, and gives its sandboxes' ids."""
        reply = await self._connection.once("POST", route("/v1/subjects/{}/revoke", subject), body(reason=reason))
        return decode(list[str], reply["sandboxes"])

    async def restore(self, subject: str) -> None:
        await self._connection.once("DELETE", route("/v1/subjects/{}/revoke", subject))

    async def remove(self, subject: str) -> RemovedSubject:
        """Destroys the subject's secrets, and cuts off the sandboxes that it has."""
        return decode(RemovedSubject, await self._connection.once("DELETE", route("/v1/subjects/{}", subject)))

    async def list(self) -> list[SubjectSummary]:
        """Lists the subjects that have a secret."""
        return [decode(SubjectSummary, each) async for each in self._connection.items("/v1/subjects", "subjects")]


class AsyncConsents(AsyncResource):
    """No call here gives a token. It goes from the provider into Outkey's store."""

    async def start(
        self,
        *,
        policy: PolicySource,
        credential: str,
        redirect_url: str,
        subject: str | None = None,
        replace: bool | None = None,
    ) -> StartedConsent:
        """Gives the URL to send the user to. `replace` lets another account take the connected one's place."""
        wanted = body(policy=resolve_policy(policy), credential=credential, subject=subject, replace=replace)
        reply = await self._connection.once("POST", "/v1/consents", wanted | body(redirect_url=redirect_url))
        return decode(StartedConsent, reply)

    async def finish(self, url: str, *, subject: str | None = None) -> Connected:
        """`url` is where the user came back to, and `subject` is who your own session says that they are."""
        reply = await self._connection.once("POST", "/v1/consents/callback", body(url=url, subject=subject))
        return decode(Connected, reply)

    async def start_device(
        self, *, policy: PolicySource, credential: str, subject: str | None = None, replace: bool | None = None
    ) -> StartedDeviceConsent:
        """Gives a code, and the URL at which the user enters it."""
        wanted = body(policy=resolve_policy(policy), credential=credential, subject=subject, replace=replace)
        return decode(StartedDeviceConsent, await self._connection.once("POST", "/v1/consents/device", wanted))

    async def wait_for_device(self, started: StartedDeviceConsent) -> Connected:
        """Returns once the user has agreed, and raises if they decline or the code expires."""
        seconds = started.interval_seconds
        while True:
            await sleep(seconds)
            reply = await self._connection.once("POST", "/v1/consents/device/poll", body(id=started.id))
            if reply["state"] != "pending":
                return decode(Connected, reply)
            seconds = reply["intervalSeconds"]
