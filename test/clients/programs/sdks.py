"""Calls one vendor's SDK as its README does. Listing the models lets the test's server go on with a stream."""

import os
import sys

ASK = {"model": "test", "max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}]}


def openai():
    from openai import OpenAI

    client = OpenAI()
    print(client.chat.completions.create(**ASK).choices[0].message.content)
    for chunk in client.chat.completions.create(**ASK, stream=True):
        print(chunk.choices[0].delta.content)
        if chunk.choices[0].delta.content == "Hel":
            client.models.list()


def anthropic():
    from anthropic import Anthropic

    client = Anthropic()
    print(client.messages.create(**ASK).content[0].text)
    with client.messages.stream(**ASK) as stream:
        for text in stream.text_stream:
            print(text)
            if text == "Hel":
                client.models.list()


def slack():
    from slack_sdk import WebClient

    print(WebClient(os.environ["SLACK_BOT_TOKEN"]).chat_postMessage(channel="C1", text="Hello")["message"]["text"])


def notion():
    from notion_client import Client

    print(Client(auth=os.environ["NOTION_TOKEN"]).search(query="Hello")["results"][0]["id"])


globals()[sys.argv[1]]()
