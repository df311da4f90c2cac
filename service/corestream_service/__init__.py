"""The HTTP service, its Redis store and the command line."""
