"""The types of model, one in each file: its query, and the request that fits it."""
