import io
import tarfile
from datetime import datetime, timedelta, timezone
from pathlib import PurePosixPath

import pytest

import outkey as sdk
from support import DAEMON, eventually, ok, scripted


def test_a_sandbox_has_its_settings_and_ends_with_its_block(outkey):
    labels = {"team": "a&b=c"}
    with outkey.create(name="first", labels=labels, env={"MY_name": "x"}, memory_mib=512, cpus=None) as sandbox:
        assert (sandbox.info.labels, sandbox.info.memory_mib, sandbox.info.state) == (labels, 512, "running")
        assert sandbox.exec("printenv MY_name").stdout == "x\n"
        assert outkey.get("first").id == sandbox.id
        assert [each.id for each in outkey.list(labels=labels, state="running")] == [sandbox.id]
        assert outkey.list(labels={"team": "other"}) == []
        assert [row.sandbox.name for row in outkey.tree(search="FIRST")] == ["first"]
    with pytest.raises(sdk.NotFoundError):
        sandbox.refresh()
    sandbox.remove()


def test_run_ends_its_sandbox_when_the_block_raises(outkey):
    with pytest.raises(ZeroDivisionError), outkey.run(policy="agent", name="brief") as sandbox:
        assert sandbox.exec("echo a").stdout == "a\n"
        raise ZeroDivisionError
    eventually(lambda: sandbox.id not in [each.id for each in outkey.list()])


def test_a_policy_is_a_name_a_text_or_a_file(outkey, tmp_path):
    file = tmp_path / "mine.yaml"
    file.write_text("version: 1\nname: mine\nrules: []\n", encoding="utf-8-sig")
    with outkey.create(policy=file, narrow=sdk.PolicyText("version: 1")) as sandbox:
        assert (sandbox.info.policy, sandbox.access.sources().narrowings) == ("mine", ["version: 1"])
    with pytest.raises(sdk.InvalidPolicyError, match=r"typo\.yaml"):
        outkey.create(policy=sdk.PolicyText("version: 1\nrulez: []", "typo.yaml"))
    with pytest.raises(sdk.InvalidInputError, match="Cannot read"):
        outkey.create(policy=tmp_path / "absent.yaml")
    with pytest.raises(TypeError, match="'memory'"):
        outkey.create(memory=512)


def test_the_lifecycle(outkey, sandbox):
    sandbox.files.write("note", "old")
    checkpoint = sandbox.checkpoint("one")
    sandbox.files.write("note", "new")
    with sandbox.branch(names=["child"])[0] as child:
        assert (child.info.parent, child.files.read("note")) == (sandbox.id, b"new")
    with outkey.create(from_checkpoint=checkpoint.id) as copy:
        assert copy.files.read("note") == b"old"
    sandbox.rollback("one")
    assert sandbox.files.read("note") == b"old"
    assert checkpoint in sandbox.checkpoints()
    sandbox.remove_checkpoint("one")
    sandbox.extend(600)
    assert timedelta(0) < sandbox.info.expires_at - datetime.now(timezone.utc) <= timedelta(seconds=600)
    sandbox.pause()
    assert sandbox.info.state == "paused"
    sandbox.resume(from_disk=True)
    assert sandbox.info.state == "running"
    port = sandbox.open_port(80, listen=("127.0.0.1", 0))
    assert port.port == 80 and port.token not in repr(port)
    sandbox.close_port(80)


def test_files(sandbox):
    files, name = sandbox.files, "deep/a b+c&d#é"
    files.write(PurePosixPath(name), io.BytesIO(b"caf\xc3\xa9\xff"))
    assert (files.read_text(name), files.stat(name).size) == ("café\ufffd", 6)
    assert [(each.name, each.type) for each in files.list("deep")] == [("a b+c&d#é", "file")]
    files.write("empty", "")
    assert files.read("empty") == b""
    files.write("parts", iter([b"a", b"", b"b"]))
    with files.stream("parts") as chunks:
        assert b"".join(chunks) == b"ab"
    with files.read_archive("deep") as chunks:
        archive = b"".join(chunks)
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        assert tar.getnames()[0] == "item"
    files.write_archive("copy", archive)
    assert len(files.list("copy")) == 1


def test_what_files_refuse(sandbox):
    files = sandbox.files
    files.write("note", "text")
    with pytest.raises(sdk.TooLargeError):
        files.read("note", max_bytes=3)
    with pytest.raises(sdk.NotFoundError):
        files.read("absent")
    with pytest.raises(sdk.InvalidInputError, match="Unicode"):
        files.read("\udcff")
    with pytest.raises(sdk.InvalidInputError, match="binary mode"):
        files.write("note", io.StringIO("text"))
    # The refusal comes while the rest is still being sent.
    with pytest.raises(sdk.PermissionDeniedError):
        files.write("leak", DAEMON.secret + " " * 2**23)
    # A fake guest cannot watch, and says so.
    with pytest.raises(sdk.GuestFailureError):
        next(files.watch("."))


def test_a_watch_yields_events_until_a_failure(connect, described):
    events = [{"type": "ready", "path": ""}, {"type": "create", "path": "line\u2028break"}]
    failure = {"error": "conflict", "message": "It was paused.", "fix": "Watch again."}
    with scripted(ok(described), ok(*events, failure)) as (url, _):
        watch = connect(url=url).get("a").files.watch(".", recursive=True)
        assert [next(watch).path for _ in events] == ["", "line\u2028break"]
        with pytest.raises(sdk.ConflictError):
            next(watch)
