"""Reading one version of a stream over a range of time."""
