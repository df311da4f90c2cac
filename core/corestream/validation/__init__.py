"""Checks on what users send: arrays, request fields and times. Past this package, input is trusted."""
