"""A fake guest has no Python, so a scripted server plays most cells."""

import json

import pytest

from outkey import ConnectionLostError
from support import ok, scripted

END = {"type": "end", "executionCount": 3}


def test_a_cell_gives_its_output_and_results(connect, described):
    plot = {"type": "result", "isMain": False, "data": {"text/plain": "<Figure>", "image/png": "iVBORw==\n"}}
    table = {"type": "result", "isMain": True, "data": {"text/plain": "a 1", "text/html": "<table>"}}
    printed = [{"type": "stdout", "text": "a"}, {"type": "stderr", "text": "!"}, {"type": "stdout", "text": "b"}]
    heard = []
    with scripted(ok(described), ok(*printed, plot, table, END), (204, "")) as (url, seen):
        sandbox = connect(url=url).get("a")
        cell = sandbox.run_code("df", context="one", timeout_seconds=5, on_output=heard.append)
        sandbox.remove_context()
    assert (cell.stdout, cell.stderr, cell.error, cell.execution_count) == ("ab", "!", None, 3)
    assert (cell.text, cell.html, cell.png) == ("a 1", "<table>", b"\x89PNG")
    assert [output.text for output in heard] == ["a", "!", "b", "<Figure>", "a 1"]
    assert json.loads(seen[1].content) == {"code": "df", "context": "one", "timeoutSeconds": 5}
    assert seen[2].call == f"DELETE /v1/sandboxes/{described['id']}/code/default"


def test_an_exception_is_returned_and_a_cut_stream_is_not_run_again(connect, described):
    error = {"type": "error", "name": "NameError", "value": "x", "traceback": "Traceback"}
    with scripted(ok(described), ok(error, END), ok(error)) as (url, seen):
        sandbox = connect(url=url).get("a")
        cell = sandbox.run_code("x")
        assert (cell.error.name, cell.text, cell.png) == ("NameError", None, None)
        with pytest.raises(ConnectionLostError):
            sandbox.run_code("x")
    assert len(seen) == 3


def test_a_cell_goes_through_the_daemon(sandbox):
    cell = sandbox.run_code("6 * 7", context="one", env={"A": "b"}, timeout_seconds=60)
    # In a fake guest, a cell's value is its own code.
    assert (cell.text, cell.execution_count) == ("6 * 7", 1)
    sandbox.remove_context("one")
