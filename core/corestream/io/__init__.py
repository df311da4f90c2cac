"""Tables and file formats: from users' files to batches, and from coresets to files."""
