"""The searches behind the fits. They work on arrays, and know nothing of requests or replies."""
