"""What the tests share. test/service/python-sdk.test.ts starts the daemon, and describes it in OUTKEY_TEST_DAEMON."""

import asyncio
import json
import os
import threading
import time
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from inspect import iscoroutine
from types import SimpleNamespace

import httpx

if "OUTKEY_TEST_DAEMON" not in os.environ:
    raise RuntimeError("These tests need a daemon. Run `npx vitest run test/service/python-sdk.test.ts`.")

DAEMON = SimpleNamespace(**json.loads(os.environ["OUTKEY_TEST_DAEMON"]))


def control(action, **arguments):
    """Has the harness do what no client can, such as restart the daemon or send a request as a guest."""
    reply = httpx.post(f"{DAEMON.control}/{action}", json=arguments, timeout=120, trust_env=False)
    assert reply.is_success, reply.text
    return reply.json()


def eventually(probe):
    deadline = time.monotonic() + 60
    while not (found := probe()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


class Blocking:
    """Drives an object of the asyncio client from blocking code, so that one test covers both clients."""

    def __init__(self, target, loop):
        self.__dict__.update(_target=target, _loop=loop)

    def _adapt(self, value):
        if iscoroutine(value):
            return self._adapt(asyncio.run_coroutine_threadsafe(_awaited(value), self._loop).result())
        if isinstance(value, list):
            return [self._adapt(each) for each in value]
        is_ours = type(value).__module__.startswith("outkey._async")
        if is_ours or callable(value) or isinstance(value, AsyncIterator | AbstractAsyncContextManager):
            return Blocking(value, self._loop)
        return value

    def __getattr__(self, name):
        return self._adapt(getattr(self._target, name))

    def __setattr__(self, name, value):
        setattr(self._target, name, value)

    def __call__(self, *args, **kwargs):
        return self._adapt(self._target(*args, **kwargs))

    def __enter__(self):
        return self.__aenter__()

    def __exit__(self, *exc_info):
        return self.__aexit__(*exc_info)

    def __iter__(self):
        return self

    def __next__(self):
        try:
            return self._adapt(_awaited(self._target.__anext__()))
        except StopAsyncIteration:
            raise StopIteration from None


async def _awaited(awaitable):
    return await awaitable


@contextmanager
def scripted(*replies):
    """Serves each (status, body) in turn on loopback, and hangs up for None. It yields its URL and what it received."""
    waiting, seen = list(replies), []

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            content = self.rfile.read(int(self.headers.get("content-length", 0)))
            seen.append(SimpleNamespace(call=f"{self.command} {self.path}", headers=self.headers, content=content))
            if reply := waiting.pop(0):
                self.send_response_only(reply[0])
                self.end_headers()
                self.wfile.write(reply[1].encode())

        do_GET = do_POST = do_PUT = do_DELETE = answer

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", seen
        finally:
            server.shutdown()


def ok(*lines):
    return 200, "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in lines)
