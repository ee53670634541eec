import asyncio
import json
import time

from e2b import AsyncSandbox, Sandbox

seen = {}
sandbox = Sandbox.create(metadata={"by": "python"})
seen["call"] = sandbox.commands.run("curl -s https://api.example.test/v1/me").stdout

cat = sandbox.commands.run("cat", background=True, stdin=True)
sandbox.commands.send_stdin(cat.pid, "typed")
sandbox.commands.close_stdin(cat.pid)
seen["stdin"] = cat.wait().stdout

sandbox.files.make_dir("work")
watch = sandbox.files.watch_dir("work")
sandbox.files.write("work/note", "kept")
while not (events := watch.get_new_events()):
    time.sleep(0.1)
watch.stop()
seen["watched"] = events[0].name
seen["listed"] = [entry.name for entry in sandbox.files.list("work")]

sandbox.pause()
seen["paused"] = Sandbox.list().next_items()[0].state.value
sandbox = Sandbox.connect(sandbox.sandbox_id)
seen["file"] = sandbox.files.read("work/note")
seen["forked"] = sandbox.fork()[0].files.read("work/note")
seen["measured"] = sandbox.get_metrics()[0].mem_total > 0


async def read_again():
    again = await AsyncSandbox.connect(sandbox.sandbox_id)
    return (await again.commands.run("cat work/note")).stdout


seen["async"] = asyncio.run(read_again())
seen["killed"] = sandbox.kill()
print(json.dumps(seen))
