"""The blocking client. Only concurrency.py is written by hand."""
