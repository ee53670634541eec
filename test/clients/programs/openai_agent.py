"""An agent of the OpenAI Agents SDK, with its E2B sandbox client."""

import asyncio
import json
import os

from agents import OpenAIChatCompletionsModel, RunConfig, Runner
from agents.extensions.sandbox import E2BSandboxClient, E2BSandboxClientOptions
from agents.sandbox import Manifest, SandboxAgent, SandboxRunConfig
from agents.sandbox.capabilities import Shell
from agents.sandbox.entries import File
from openai import AsyncOpenAI


async def main() -> None:
    client = AsyncOpenAI(base_url=os.environ["MODEL_URL"], api_key=os.environ["MODEL_KEY"])
    agent = SandboxAgent(
        name="adder",
        model=OpenAIChatCompletionsModel("scripted", client),
        default_manifest=Manifest(entries={"sum.py": File(content=b"print(6 * 7)")}),
        capabilities=[Shell()],
    )
    options = E2BSandboxClientOptions(sandbox_type="e2b_code_interpreter", timeout=900)
    config = RunConfig(sandbox=SandboxRunConfig(client=E2BSandboxClient(), options=options), tracing_disabled=True)
    result = await Runner.run(agent, "Do the sum.", run_config=config)
    print(json.dumps(result.final_output))


asyncio.run(main())
