"""The processes of a running service: the server, its workers and the embedded Redis."""
