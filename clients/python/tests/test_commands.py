import asyncio
import io
import signal
import threading
import time
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

from outkey import AsyncOutkey, InvalidInputError, Outkey, TimedOutError
from outkey._async.concurrency import _tasks
from support import control, eventually, ok, scripted

KILLED = 128 + signal.SIGKILL


def exit_codes(sandbox):
    return [process.exit_code for process in sandbox.processes()]


def test_exec_gives_the_result_whatever_the_exit_code(sandbox):
    seen = []
    result = sandbox.exec("printenv WORD", env={"WORD": "größe"}, on_output=seen.append)
    assert (result.exit_code, result.stdout, result.stderr, result.truncated) == (0, "größe\n", "", False)
    assert [(output.stream, output.data) for output in seen] == [("stdout", "größe\n".encode())]
    assert sandbox.exec(["whoami"], user="root").stdout == "root\n"
    assert sandbox.exec(["cat"], stdin="").exit_code == 0
    missing = sandbox.exec(["nothing"])
    assert (missing.exit_code, missing.stderr) == (127, "nothing: command not found\n")
    with pytest.raises(InvalidInputError, match="no folder"):
        sandbox.exec("pwd", cwd="/nowhere")


def test_exec_keeps_four_mebibytes_and_passes_on_all(sandbox):
    sizes = []
    result = sandbox.exec(["cat"], stdin=io.BytesIO(b"a" * (2**22 + 1)), on_output=lambda o: sizes.append(len(o.data)))
    assert (len(result.stdout), result.truncated, sum(sizes)) == (2**22, True, 2**22 + 1)


def test_whatever_ends_exec_early_kills_its_command(sandbox):
    def broken(*_):
        raise ZeroDivisionError

    with pytest.raises(TimedOutError):
        sandbox.exec("sleep 1000", timeout=0.2)
    with pytest.raises(TimedOutError):
        sandbox.exec("sleep 1000", timeout=0)
    with pytest.raises(ZeroDivisionError):
        sandbox.exec("cat", stdin=map(broken, [1]))
    eventually(lambda: exit_codes(sandbox) == [KILLED] * 3)


def test_cancelling_exec_kills_its_command_even_as_it_starts():
    async def main():
        async with AsyncOutkey() as outkey, await outkey.create() as sandbox:
            for seconds in (0, 0.3):
                task = asyncio.create_task(sandbox.exec("sleep 1000"))
                await asyncio.sleep(seconds)
                task.cancel()
                with pytest.raises(asyncio.CancelledError):
                    await task
            with Outkey() as watcher:
                await asyncio.to_thread(eventually, lambda: exit_codes(watcher.get(sandbox.id)) == [KILLED] * 2)

    asyncio.run(main())


def test_a_block_that_anyio_cancels_still_removes_its_sandbox():
    async def main():
        async with AsyncOutkey() as outkey:
            sandbox = await outkey.create()
            with anyio.move_on_after(0):
                async with sandbox:
                    await asyncio.sleep(1000)
            with Outkey() as watcher:
                await asyncio.to_thread(eventually, lambda: sandbox.id not in [each.id for each in watcher.list()])

    asyncio.run(main())


def endless():
    while True:
        time.sleep(0.01)
        yield b"a"


def test_exec_stops_sending_input_when_it_ends(sandbox):
    assert sandbox.exec("echo a", stdin=endless()).stdout == "a\n"
    eventually(lambda: not _tasks and "outkey" not in [thread.name for thread in threading.enumerate()])


def test_the_clients_timeout_ends_an_upload(connect, sandbox):
    hasty = connect().get(sandbox.id)
    process = hasty.start("cat", stdin=True)
    # The calls that set the test up must not be in a hurry.
    hasty._connection._timeout = 0.1
    with pytest.raises(TimedOutError):
        process.write(endless())


def test_control_c_kills_the_command_of_exec():
    def interrupt():
        eventually(sandbox.processes)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    # A test run in the background of a shell inherits an ignored SIGINT.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with Outkey() as outkey, outkey.create() as sandbox:
        with pytest.raises(KeyboardInterrupt):
            threading.Thread(target=interrupt).start()
            sandbox.exec("sleep 1000")
        eventually(lambda: exit_codes(sandbox) == [KILLED])


def test_async_takes_async_uploads_and_callbacks_and_runs_calls_together():
    async def main():
        seen = asyncio.Queue()

        async def pieces():
            yield b"one "
            yield b"two"

        async with AsyncOutkey() as outkey, outkey.run() as sandbox:
            results = await asyncio.gather(*(sandbox.exec("cat", stdin=pieces(), on_output=seen.put) for _ in range(5)))
        assert [result.stdout for result in results] == ["one two"] * 5
        assert seen.qsize() >= 5

    asyncio.run(main())


def test_a_process_outlives_a_wait_that_times_out(sandbox):
    process = sandbox.start("cat", pty=(24, 80))
    process.resize(rows=50, columns=120)
    process.write("typed")
    with pytest.raises(TimedOutError):
        process.wait(timeout=0.3)
    assert exit_codes(sandbox) == [None]
    process.kill(signal.SIGINT)
    assert (process.wait(), process.offset) == (128 + signal.SIGINT, 5)
    assert [output.data for output in sandbox.process(process.id).output()] == [b"typed"]


def test_output_resumes_at_the_same_byte_after_a_restart(sandbox):
    process = sandbox.start("cat", stdin=True)
    output = process.output()
    process.write("before ")
    assert next(output).data == b"before "
    control("stop")
    with ThreadPoolExecutor() as pool:
        rest = pool.submit(lambda: b"".join(piece.data for piece in output))
        written = pool.submit(process.write, "after", end=True)
        control("start")
    assert (written.result(), rest.result(), process.exit_code) == (None, b"after", 0)


def test_output_counts_what_was_dropped(connect, described):
    first = ok({"type": "gap", "offset": 0, "bytes": 7})
    text = {"type": "stderr", "offset": 7, "data": b64encode(b"end").decode()}
    last = ok(text, {"type": "exit", "exitCode": 137, "outOfMemory": True})
    with scripted(ok(described), ok({"id": "p-1", "pid": 1}), first, last) as (url, seen):
        result = connect(url=url).get("a").exec("make")
    assert (result.stderr, result.truncated, result.out_of_memory) == ("end", True, True)
    assert seen[-1].call.endswith("/processes/p-1/output?offset=7")
