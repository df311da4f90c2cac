"""Formats with named columns. Each has a `Source`, and `Table` makes items of any source."""
