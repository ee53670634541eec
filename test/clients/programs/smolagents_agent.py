"""A smolagents agent, with its E2B executor."""

import json
import os

from smolagents import CodeAgent, LogLevel, OpenAIModel

model = OpenAIModel("scripted", api_base=os.environ["MODEL_URL"], api_key=os.environ["MODEL_KEY"])
with CodeAgent(tools=[], model=model, executor_type="e2b", verbosity_level=LogLevel.OFF, max_steps=3) as agent:
    print(json.dumps(agent.run("Do the sum.")))
