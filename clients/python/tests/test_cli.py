"""The calls that go through the `outkey` command."""

import shlex

import pytest

import outkey as sdk
from outkey._cli import _CREATE_FLAGS
from support import DAEMON


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Puts a shell script on PATH as `outkey`."""

    def install(script):
        (tmp_path / "outkey").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "outkey").chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path}:/usr/bin:/bin")

    return install


def test_an_absent_daemon_is_started_without_the_callers_token(connect, install, monkeypatch, tmp_path_factory):
    install(f'[ -z "$OUTKEY_URL$OUTKEY_TOKEN$OUTKEY_TENANT" ] && ln -s {DAEMON.home}/api.sock "$OUTKEY_HOME"')
    monkeypatch.setenv("OUTKEY_URL", DAEMON.url)
    monkeypatch.setenv("OUTKEY_TOKEN", "t")
    outkey = connect(home=tmp_path_factory.mktemp("home"), tenant="default", reconnect_seconds=0)
    assert outkey.host.health().status == "ok"


def test_a_daemon_that_cannot_start_says_why(connect, install, tmp_path_factory):
    install(r"printf 'outkey: a notice\noutkey: It is broken.\n  fix: Mend it.\n' >&2; exit 1")
    with pytest.raises(sdk.CliError) as failure:
        connect(home=tmp_path_factory.mktemp("home")).list()
    assert (failure.value.message, failure.value.fix) == ("It is broken.", "Mend it.")


def test_a_repository_needs_the_command(outkey):
    with pytest.raises(sdk.CliError, match="not on PATH"):
        outkey.create(repo=".")


def test_variables_never_reach_a_command_line(outkey, install, tmp_path):
    install(f"touch {tmp_path}/ran")
    with pytest.raises(sdk.InvalidInputError, match="`exec`") as refusal:
        outkey.create(repo=".", env={"KEY": "hidden"})
    assert "hidden" not in str(refusal.value)
    assert not (tmp_path / "ran").exists()


def test_the_real_command_takes_every_setting(install, tmp_path):
    install(f'exec {shlex.join(DAEMON.command)} "$@"')
    settings = dict.fromkeys(sdk.models.SandboxSettings.__annotations__, 1024) | {
        "labels": {"a": "b"},
        "env": {},
        "policy": sdk.PolicyText("version: 1"),
        "narrow": sdk.PolicyText("version: 1"),
        "from_disk": True,
    }
    assert len(settings.keys() - {"env"}) == len(_CREATE_FLAGS)
    # The command reads its flags first, so this refusal shows that it understood them.
    with sdk.Outkey() as outkey, pytest.raises(sdk.CliError, match="git repository"):
        outkey.create(repo=tmp_path, **settings)


def test_the_commands_replies_become_results_and_warnings(sandbox, install):
    files = '"files": [{"path": ".envrc", "status": "added", "caution": "hook"}], "notices": []'
    install(f"""case "$*" in
        "pull --repo=here --json -- {sandbox.id}") echo '{{{files}, "branch": "outkey/a", "commit": "1"}}';;
        *--json*) echo '{{{files}}}';;
        *) echo patch; echo 'outkey: a stash was left out.' >&2;;
    esac""")
    assert sandbox.repository.pull("here").branch == "outkey/a"
    assert sandbox.repository.changes().files[0].caution == "hook"
    with pytest.warns(UserWarning, match="a stash was left out"):
        assert sandbox.repository.diff() == b"patch\n"
