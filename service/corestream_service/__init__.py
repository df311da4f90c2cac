"""The HTTP service and its Redis store."""
