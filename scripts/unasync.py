"""Generates the Python SDK's blocking client from its asyncio client. With --check, it only compares them."""

import re
import subprocess
import sys
from pathlib import Path

PROJECT = Path(__file__).resolve().parent.parent / "clients/python"
SOURCE, TARGET = PROJECT / "src/outkey/_async", PROJECT / "src/outkey/_sync"
HANDWRITTEN = {"__init__.py", "concurrency.py"}

REPLACEMENTS = [
    (r"\b(async|await) ", ""),
    (r"\bAsyncGenerator\[(\w+), None\]", r"Generator[\1, None, None]"),
    (r"\bAwaitable\[(\w+)\]", r"\1"),
    (r"\bAwaitable, ", ""),
    (r"Async(?=[A-Z])", ""),
    (r"\basynccontextmanager\b", "contextmanager"),
    (r"\b__a(enter|exit)__\b", r"__\1__"),
    (r"\ba(close|closing|next|iter_bytes)\b", r"\1"),
]


def ruff(arguments: list[str], text: str, path: Path) -> str:
    command = [sys.executable, "-m", "ruff", *arguments, "--quiet", "--no-cache", f"--stdin-filename={path}"]
    return subprocess.run(command, input=text, stdout=subprocess.PIPE, encoding="utf-8", check=True).stdout


def generate(source: Path) -> str:
    text = source.read_text(encoding="utf-8")
    for pattern, replacement in REPLACEMENTS:
        text = re.sub(pattern, replacement, text)
    text = f"# Generated from _async/{source.name} by `npm run format`. Do not edit.\n{text}"
    # These rules tidy the imports, and write loops and blocks as blocking code would have them.
    text = ruff(["check", "--fix-only", "--unsafe-fixes", "--select=I,F811,UP028,C416,SIM117"], text, source)
    return ruff(["format"], text, source)


def main() -> None:
    wanted = {path.name: generate(path) for path in SOURCE.glob("*.py") if path.name not in HANDWRITTEN}
    found = {path.name: path.read_text("utf-8") for path in TARGET.glob("*.py") if path.name not in HANDWRITTEN}
    stale = sorted(name for name in wanted | found if wanted.get(name) != found.get(name))
    if stale and "--check" in sys.argv:
        sys.exit(f"In {TARGET}, these do not match _async: {', '.join(stale)}. Edit _async, then run `npm run format`.")
    for name in stale:
        if name in wanted:
            (TARGET / name).write_text(wanted[name], encoding="utf-8")
        else:
            (TARGET / name).unlink()


if __name__ == "__main__":
    main()
