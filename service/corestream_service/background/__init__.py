"""Tasks that run beside the requests: events for listeners, and expiry."""
