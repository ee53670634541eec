"""Runs cells with E2B's code interpreter client, and prints what it saw as JSON."""

import base64
import json
import os
from collections.abc import Callable

import httpx
from e2b import SandboxException, TimeoutException
from e2b_code_interpreter import Sandbox


def failure_of(call: Callable[[], object]) -> str:
    try:
        call()
    except SandboxException as error:
        return f"{type(error).__name__}: {error}"
    return "none"


seen = {}
sandbox = Sandbox.create(envs={"COLOUR": "green"}, timeout=1800, request_timeout=600)
run = sandbox.run_code

chunks = []
first = run("x = 6; print('é\\u2028'); x * 7", on_stdout=lambda message: chunks.append(message.line))
seen["first"] = [first.text, first.execution_count, chunks]
seen["json"] = run("{'x': [x]}").results[0].json
seen["variables"] = run("import os; os.environ['COLOUR'] + os.environ['ONCE']", envs={"ONCE": "!"}).text
error = run("1 / 0").error
seen["error"] = [error.name, error.value]

plot = run("import matplotlib.pyplot as plt; plt.plot([1, 2], [3, 4]); plt.show()").results[0]
seen["plot"] = base64.b64decode(plot.png)[1:4].decode()
seen["chart"] = [plot.chart.type.value, plot.chart.elements[0].points]
subplots = run("""_, (bar, pie, scatter, box) = plt.subplots(1, 4)
bar.bar(["a", "b"], [1, 2]); pie.pie([1, 3]); scatter.scatter([1], [2]); box.boxplot([1, 2]); plt.show()""")
seen["subplots"] = [each.type.value for each in subplots.results[0].chart.elements]
frame = run("import pandas as pd; pd.DataFrame({'a': [1, 2]})").results[0]
seen["frame"] = [frame.data, "<table" in frame.html]

try:
    run("import time; time.sleep(3000)", timeout=3)
except TimeoutException:
    seen["after timeout"] = run("x").text

context = sandbox.create_code_context(cwd="/tmp")
seen["context"] = run("import os; y = 1; os.getcwd(), 'x' in dir()", context=context).text
seen["listed"] = [each.cwd for each in sandbox.list_code_contexts()]
sandbox.restart_code_context(context)
seen["restarted"] = run("y", context=context).error.name
seen["died"] = run("import os; os._exit(1)", context=context).error.name
sandbox.remove_code_context(context)
seen["removed"] = failure_of(lambda: run("1", context=context))
seen["language"] = failure_of(lambda: run("1", language="r"))

sandbox.files.make_dir("watched")
for include_entry in (False, True):
    watch = sandbox.files.watch_dir("watched", include_entry=include_entry)
    sandbox.files.write(f"watched/{include_entry}", "text")
    seen.setdefault("events", []).append([event.type.value for event in watch.get_new_events()])
    watch.stop()

sandbox.commands.run("mount -t tmpfs -o size=4k small /mnt", user="root")
seen["full"] = failure_of(lambda: sandbox.files.write("/mnt/large", "x" * 10_000))

token = {"E2B-Traffic-Access-Token": sandbox.traffic_access_token}
url, host = f"{os.environ['E2B_SANDBOX_URL']}/watched/True", {"Host": sandbox.get_host(8000)}
seen["port"] = [httpx.get(url, headers=host | more, timeout=600).status_code for more in (token, {})]
run("""import http.server, threading
server = http.server.HTTPServer(("127.0.0.1", 8000), http.server.SimpleHTTPRequestHandler)
threading.Thread(target=server.serve_forever).start()""")
seen["port"].append(httpx.get(url, headers=host | token, timeout=600).text)

command = sandbox.commands.run("sleep 3000", background=True, timeout=0)
seen["killed cell"] = failure_of(
    lambda: run("print(1, flush=True); time.sleep(3000)", on_stdout=lambda _: sandbox.kill())
)
seen["killed command"] = failure_of(command.wait)
seen["killed earlier"] = failure_of(lambda: sandbox.commands.run("true"))
seen["running"] = sandbox.is_running()
print(json.dumps(seen))
