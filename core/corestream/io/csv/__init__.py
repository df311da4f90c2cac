"""CSV: `text` cuts the file into rows, `header` finds the table, and `reader` converts its cells."""
