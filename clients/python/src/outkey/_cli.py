"""Runs the `outkey` command, so that the daemon's start and the handling of git each have one implementation."""

import os
import shutil
import subprocess
import tempfile
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ._endpoint import Endpoint, LocalEndpoint, StrPath
from .errors import CliError, InvalidInputError
from .models import PolicyText

_CHOOSING_VARIABLES = ("OUTKEY_URL", "OUTKEY_TOKEN", "OUTKEY_TENANT")

# The keys are those of the API's body.
_CREATE_FLAGS = {
    "name": "--name={}",
    "labels": "--label={}",
    "subject": "--subject={}",
    "policy": "--policy={}",
    "narrow": "--narrow={}",
    "template": "--template={}",
    "from": "--from={}",
    "fromDisk": "--from-disk",
    "cpus": "--cpus={}",
    "memoryMiB": "--memory={}M",
    "diskMiB": "--disk={}M",
    "maxProcesses": "--max-processes={}",
    "idleSeconds": "--idle-timeout={}s",
    "lifetimeSeconds": "--lifetime={}s",
    "checkpointSeconds": "--checkpoint-every={}s",
    "keepCheckpoints": "--keep={}",
}


def is_installed() -> bool:
    return shutil.which("outkey") is not None


def start_daemon(endpoint: LocalEndpoint) -> None:
    # Any command that needs the daemon starts it, and this one has the least to print.
    run(replace(endpoint, tenant=None), ["ls", "--json", "--state=creating"])


def create_with_repository(endpoint: Endpoint, repo: StrPath, settings: Mapping[str, Any]) -> str:
    """Gives the new sandbox's id."""
    if settings.get("env"):
        raise InvalidInputError(
            "`env` cannot be given with `repo`, since other users could read its values on a command line.",
            "Give `env` to `exec` or `start` instead.",
        )
    settings = {key: value for key, value in settings.items() if key != "env"}
    # The command takes a policy's name for a file if its folder has one of that name, so it gets its own folder.
    with tempfile.TemporaryDirectory(prefix="outkey-") as folder:
        flags = [flag for key, value in settings.items() for flag in _flags_for(key, value, Path(folder))]
        return run(endpoint, ["create", f"--repo={os.path.abspath(repo)}", *flags], cwd=folder).decode().strip()


def _flags_for(key: str, value: object, folder: Path) -> Iterator[str]:
    flag = _CREATE_FLAGS[key]
    if isinstance(value, PolicyText):
        (folder / f"{key}.yaml").write_text(value.text, encoding="utf-8")
        yield flag.format(f"{key}.yaml")
    elif isinstance(value, Mapping):
        yield from (flag.format(f"{name}={each}") for name, each in value.items())
    elif key in ("policy", "narrow") and "/" in str(value):
        raise InvalidInputError(f"{value!r} is not the name of a policy.", "Give a file as a `pathlib.Path`.")
    elif value is not False:
        yield flag.format(value)


def run(endpoint: Endpoint, arguments: Sequence[str], *, cwd: str | None = None) -> bytes:
    """Gives the command's output, and turns its notices into warnings."""
    program = shutil.which("outkey")
    if program is None:
        raise CliError("This call needs the `outkey` command, which is not on PATH.", "Install it, or add it to PATH.")
    env = {name: value for name, value in os.environ.items() if name not in _CHOOSING_VARIABLES}
    env |= endpoint.variables() | ({"OUTKEY_TENANT": endpoint.tenant} if endpoint.tenant else {})
    command = [os.path.abspath(program), *arguments]
    try:
        done = subprocess.run(command, cwd=cwd, env=env, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    except (OSError, ValueError) as error:
        raise CliError(f"Cannot run {program}: {error}.", "Check the arguments, and that `outkey` runs.") from error
    report, _, fix = done.stderr.decode(errors="replace").partition("\n  fix: ")
    notices = [notice.strip() for notice in f"\n{report}".split("\noutkey: ") if notice.strip()]
    if done.returncode != 0:
        message = notices[-1] if notices else f"`outkey {arguments[0]}` exited with {done.returncode}."
        raise CliError(message, fix.strip() or f"See `outkey {arguments[0]} --help`.")
    for notice in notices:
        if not notice.startswith("still starting"):
            warnings.warn(f"Outkey: {notice.removeprefix('warning: ')}", stacklevel=2)
    return done.stdout
