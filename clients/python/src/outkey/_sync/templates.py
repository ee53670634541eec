# Generated from _async/templates.py by `npm run format`. Do not edit.
"""Templates, which sandboxes start from."""

from collections.abc import Callable, Mapping, Sequence

from .._wire import Command, PolicySource, argv, body, decode, resolve_policy, route
from ..errors import UnavailableError
from ..models import BuildProgress, BuildStep, Template
from .concurrency import Upload, notify
from .connection import Resource
from .transport import Call

OnProgress = Callable[[BuildProgress], object]


class Templates(Resource):
    def build(
        self,
        name: str,
        *,
        template: str | None = None,
        image: str | None = None,
        auth_file: str | None = None,
        unpack_mib: int | None = None,
        policy: PolicySource | None = None,
        cpus: int | None = None,
        memory_mib: int | None = None,
        disk_mib: int | None = None,
        env: Mapping[str, str] | None = None,
        setup: Sequence[Command | BuildStep] = (),
        start: Command | BuildStep | None = None,
        ready: Command | BuildStep | None = None,
        timeout_seconds: int | None = None,
        on_progress: OnProgress | None = None,
    ) -> Template:
        """Builds a template. Interrupting the call ends the build, and the name keeps what it had."""
        json = body(
            name=name,
            template=template,
            image=image,
            auth_file=auth_file,
            unpack_mib=unpack_mib,
            policy=resolve_policy(policy),
            cpus=cpus,
            memory_mib=memory_mib,
            disk_mib=disk_mib,
            env=env,
            # A string is a sequence too, and each of its letters would otherwise be run.
            setup=[_step_body(step) for step in ([setup] if isinstance(setup, str) else setup)],
            start=None if start is None else _step_body(start),
            ready=None if ready is None else _step_body(ready),
            timeout_seconds=timeout_seconds,
        )
        return self._follow(Call("POST", "/v1/templates", json=json), on_progress)

    def build_from_dockerfile(self, archive: Upload, *, on_progress: OnProgress | None = None) -> Template:
        """`archive` is a tar archive of `recipe.json` and `context/`, as docs/api.md describes it."""
        return self._follow(Call("POST", "/v1/templates/from-dockerfile", upload=archive), on_progress)

    def list(self) -> list[Template]:
        reply = self._connection.get("/v1/templates")
        return decode(list[Template], reply["templates"])

    def share(self, name: str, *, shared: bool = True) -> None:
        """Lets every tenant start from a template, or stops that. Only the host's owner may."""
        self._connection.once("PUT", route("/v1/templates/{}/shared", name), body(shared=shared))

    def remove(self, name: str) -> None:
        self._connection.once("DELETE", route("/v1/templates/{}", name))

    def _follow(self, call: Call, on_progress: OnProgress | None) -> Template:
        template = None
        with self._connection.lines(call) as lines:
            for line in lines:
                if line["type"] == "built":
                    template = decode(Template, line["template"])
                elif on_progress:
                    notify(on_progress, decode(BuildProgress, line))
        if template is None:
            raise UnavailableError("The build ended without a template.", "See daemon.log in the data directory.")
        return template


def _step_body(given: Command | BuildStep) -> dict[str, object]:
    step = given if isinstance(given, BuildStep) else BuildStep(given)
    return body(command=argv(step.command), user=step.user, cwd=step.cwd, env=step.env)
