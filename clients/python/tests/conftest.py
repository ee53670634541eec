import asyncio
import dataclasses
import threading
from contextlib import ExitStack

import httpx
import pytest

from outkey import AsyncOutkey, Outkey, _wire
from support import DAEMON, Blocking

# These keys are the API's, and are left out of the models on purpose.
UNMODELLED = {"otherTenants", "type", "label:team"}


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path):
    """No test may find an `outkey` command or a data directory that it did not set up."""
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("OUTKEY_HOME", DAEMON.home)
    for name in ("OUTKEY_URL", "OUTKEY_TOKEN", "OUTKEY_TENANT"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(autouse=True)
def complete_models(monkeypatch):
    """Fails a test in which the daemon sent a key that its model lacks."""
    lacking, decode = set(), _wire._decode

    def checked(hint, value):
        if dataclasses.is_dataclass(hint) and isinstance(value, dict):
            known = {_wire.camel_case(field.name) for field in dataclasses.fields(hint)}
            lacking.update(f"{hint.__name__}.{key}" for key in value.keys() - known - UNMODELLED)
        return decode(hint, value)

    monkeypatch.setattr(_wire, "_decode", checked)
    yield
    assert not lacking, "Add these fields to outkey/models."


@pytest.fixture(scope="session")
def loop():
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    yield loop
    asyncio.run_coroutine_threadsafe(loop.shutdown_asyncgens(), loop).result()
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()


@pytest.fixture(params=["sync", "async"])
def connect(request, loop):
    with ExitStack() as stack:

        def connect(**options):
            client = Outkey(**options) if request.param == "sync" else Blocking(AsyncOutkey(**options), loop)
            return stack.enter_context(client)

        yield connect


@pytest.fixture
def outkey(connect):
    return connect()


@pytest.fixture
def sandbox(outkey):
    with outkey.create(policy="agent") as sandbox:
        yield sandbox


@pytest.fixture(scope="session")
def described():
    """A sandbox as the daemon describes it, for a scripted server to repeat."""
    with httpx.Client(transport=httpx.HTTPTransport(uds=f"{DAEMON.home}/api.sock"), timeout=60) as http:
        info = http.post("http://outkey/v1/sandboxes", json={}).json()
        http.delete(f"http://outkey/v1/sandboxes/{info['id']}")
    return info
