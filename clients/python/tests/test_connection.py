import pickle
import re
import socket
from pathlib import Path

import pytest

import outkey as sdk
from outkey._retry import Backoff
from outkey.errors import error_for
from support import DAEMON, ok, scripted

HEALTHY = ok({"status": "ok"})


def test_each_of_the_daemons_codes_has_a_class():
    source = (Path(__file__).parents[3] / "core/errors.ts").read_text()
    codes = re.findall(r"^  (\w+): \d{3},$", source, re.MULTILINE)
    assert codes
    assert [code for code in codes if type(error_for(code, "", "")) is sdk.OutkeyError] == []
    assert all(type(error_for(code, "", "")).__name__ in sdk.__all__ for code in codes)
    newer = pickle.loads(pickle.dumps(error_for("newer", "Why.", "How.")))
    assert (newer.code, newer.message, newer.fix, str(newer)) == ("newer", "Why.", "How.", "Why. How.")


@pytest.mark.parametrize(
    "url", ["http://a.test", "http://127.0.0.1.a.test", "http://localhost@a.test", "a.test:1", "https://", "http://["]
)
def test_a_url_that_would_expose_the_token_is_refused(url):
    with pytest.raises(sdk.InvalidInputError, match="unencrypted"):
        sdk.Outkey(url=url, token="t")


def test_a_token_never_falls_back_to_the_local_daemon(connect, monkeypatch):
    with pytest.raises(sdk.InvalidConfigError, match="no URL"):
        connect(token="t", home=DAEMON.home)
    monkeypatch.setenv("OUTKEY_TOKEN", "t")
    with pytest.raises(sdk.InvalidConfigError, match="no URL"):
        connect()
    assert connect(home=DAEMON.home).host.health().status == "ok"


def test_bad_settings_are_explained_without_the_token(tmp_path):
    with pytest.raises(sdk.InvalidConfigError) as refusal:
        sdk.Outkey(url=DAEMON.url, token="hidden\nvalue")
    assert "hidden" not in str(refusal.value)
    with pytest.raises(sdk.InvalidConfigError, match="PEM"):
        sdk.Outkey(url="https://127.0.0.1", ca=tmp_path / "absent.pem")
    with pytest.raises(sdk.InvalidConfigError, match="shorter"):
        sdk.Outkey(home=tmp_path / ("a" * 100))
    with pytest.raises(sdk.InvalidInputError, match="tenant"):
        sdk.Outkey(tenant="")


def test_the_environment_names_the_daemon_but_no_proxy(connect, monkeypatch):
    with scripted(HEALTHY) as (url, seen), scripted() as (proxy, proxied):
        for name, value in {"OUTKEY_URL": url, "OUTKEY_TOKEN": "t\n", "http_proxy": proxy, "no_proxy": ""}.items():
            monkeypatch.setenv(name, value)
        connect().host.health()
    assert (seen[0].headers["authorization"], proxied) == ("Bearer t", [])


def test_a_certificate_is_verified(connect):
    with pytest.raises(sdk.UnavailableError, match="`ca`"):
        connect(url=DAEMON.secureUrl).host.health()
    assert connect(url=DAEMON.secureUrl, ca=DAEMON.secureCa).host.health().status == "ok"


@pytest.mark.parametrize("reply", [(502, "<html>"), (200, "<html>"), (200, "[]"), (307, ""), (404, "{}")])
def test_another_server_is_not_taken_for_a_daemon(connect, reply):
    with scripted(reply) as (url, _), pytest.raises(sdk.UnavailableError, match="Check the URL"):
        connect(url=url).host.health()


@pytest.mark.parametrize("name", ["", ".", ".."])
def test_a_name_cannot_reach_another_route(outkey, name):
    with pytest.raises(sdk.InvalidInputError, match="not a valid name"):
        outkey.secrets.remove(name, subject="ada")


def test_a_lost_reply_is_retried_with_one_key(connect, described):
    with scripted(None, None, ok(described), ok(described)) as (url, seen):
        outkey = connect(url=url)
        outkey.create()
        outkey.create()
    keys = [request.headers["idempotency-key"] for request in seen]
    assert keys[0] == keys[1] == keys[2] != keys[3]


def test_a_call_that_could_repeat_is_not_retried(connect):
    with scripted(None) as (url, seen), pytest.raises(sdk.ConnectionLostError):
        connect(url=url).tokens.create("ci", role="admin")
    assert len(seen) == 1


def test_a_listing_follows_its_pages(connect, described):
    pages = [ok({"sandboxes": [described], "next": after}) for after in ("a b", None)]
    with scripted(*pages) as (url, seen):
        assert len(connect(url=url).list()) == 2
    assert seen[1].call.endswith("after=a%20b")


def test_a_daemon_that_is_absent_or_silent(connect, tmp_path_factory):
    with pytest.raises(sdk.DaemonAbsentError, match="outkey serve"):
        connect(home=tmp_path_factory.mktemp("home")).list()
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{server.getsockname()[1]}"
        with pytest.raises(sdk.DaemonAbsentError, match=r"api\.listen"):
            connect(url=url, reconnect_seconds=0).list()
        server.listen()
        with pytest.raises(sdk.TimedOutError):
            connect(url=url, timeout=0.1).list()


def test_a_call_that_keeps_breaking_late_is_given_up(connect, monkeypatch):
    monkeypatch.setattr("outkey._retry._STABLE_SECONDS", -1)
    with scripted(None, None, HEALTHY) as (url, _), pytest.raises(sdk.ConnectionLostError):
        connect(url=url, reconnect_seconds=0).host.health()


def test_a_quiet_stream_gets_its_patience_back_between_outages(monkeypatch):
    now = 0
    monkeypatch.setattr("outkey._retry.time.monotonic", lambda: now)
    backoff = Backoff(60, is_resumable=True)
    backoff.delay_after(sdk.ConnectionLostError("", ""))
    now = 3600
    backoff.delay_after(sdk.ConnectionLostError("", ""))
    now += 61
    with pytest.raises(sdk.DaemonAbsentError):
        backoff.delay_after(sdk.DaemonAbsentError("", ""))
