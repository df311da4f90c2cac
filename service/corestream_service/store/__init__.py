"""Streams in Redis, which is the only state. Any number of processes may share one.

Every call here blocks, so it runs in a thread. Every script may run twice, so a lost reply is retried.
"""
