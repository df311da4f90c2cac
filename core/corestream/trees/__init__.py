"""The trees of a stream: their records, the pure steps that change them, and views for reading them."""
