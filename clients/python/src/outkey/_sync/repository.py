# Generated from _async/repository.py by `npm run format`. Do not edit.
"""The git repository that a sandbox was created with."""

from os import fspath

from .. import _cli
from .._endpoint import StrPath
from .._wire import decode, parse
from ..models import Change, Pulled
from .concurrency import run_blocking
from .connection import SandboxResource


class Repository(SandboxResource):
    """These calls run the `outkey` command on this machine. `folder` is the repository that was sent."""

    def changes(self, folder: StrPath = ".") -> Change:
        """Lists the files that the guest has changed, and points out those that a host would run."""
        return decode(Change, parse(self._run("diff", folder, "--json")))

    def diff(self, folder: StrPath = ".") -> bytes:
        """Gives the guest's change as a patch that `git apply` takes."""
        return self._run("diff", folder)

    def pull(self, folder: StrPath = ".") -> Pulled:
        """Stores the guest's change as the branch outkey/NAME."""
        return decode(Pulled, parse(self._run("pull", folder, "--json")))

    def _run(self, command: str, folder: StrPath, *flags: str) -> bytes:
        arguments = [command, f"--repo={fspath(folder)}", *flags, "--", self._id]
        return run_blocking(lambda: _cli.run(self._connection.endpoint, arguments))
