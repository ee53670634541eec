"""One of LangChain's Deep Agents, with its E2B backend."""

import json
import os

from deepagents import create_deep_agent
from e2b import Sandbox
from langchain_e2b import E2BSandbox
from langchain_openai import ChatOpenAI

model = ChatOpenAI(model="scripted", base_url=os.environ["MODEL_URL"], api_key=os.environ["MODEL_KEY"])
with Sandbox.create("code-interpreter-v1", timeout=900) as sandbox:
    agent = create_deep_agent(model=model, backend=E2BSandbox(sandbox=sandbox))
    result = agent.invoke({"messages": [{"role": "user", "content": "Do the sum."}]})
    print(json.dumps(result["messages"][-1].content))
