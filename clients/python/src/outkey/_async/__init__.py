"""The asyncio client. scripts/unasync.py generates the blocking one from it."""
