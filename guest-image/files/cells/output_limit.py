"""Runs in every new kernel, and stops a flood at its source.

ipykernel gathers what is printed and sends it a few times a second. A tight loop can gather gigabytes meanwhile, and
the kernel would be killed for memory before the server saw that the cell had passed its limit.
"""

from __future__ import annotations

import sys
import time
from typing import TextIO

from IPython import get_ipython


class OutputLimit:
    def __init__(self, characters: int) -> None:
        self.characters = self.room = characters

    def reset(self, _: object) -> None:
        self.room = self.characters

    def apply(self, stream: TextIO) -> None:
        write = stream.write

        def limited_write(text: str) -> int | None:
            if not isinstance(text, str):
                return write(text)
            if self.room > 0:
                write(text[: self.room])
                self.room -= len(text)
            else:
                # Enough has been sent for the server to interrupt the cell. This leaves it the time to.
                time.sleep(0.05)
            return len(text)

        stream.write = limited_write


def install(max_output_bytes: int) -> None:
    limit = OutputLimit(max_output_bytes)
    limit.apply(sys.stdout)
    limit.apply(sys.stderr)
    for event in ("pre_run_cell", "post_run_cell"):
        get_ipython().events.register(event, limit.reset)
