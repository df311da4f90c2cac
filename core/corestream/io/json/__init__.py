"""JSON: batches, tables as lines or as one document, and the bodies of other requests."""
