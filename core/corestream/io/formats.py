"""The names and media types of the formats."""

JSON = "application/json"
NPY = "application/x-npy"

MEDIA_TYPES = {
    "json": JSON,
    "npy": NPY,
    "npz": "application/x-npz",
    "csv": "text/csv",
    "ndjson": "application/x-ndjson",
    "arrow": "application/vnd.apache.arrow.stream",
    "parquet": "application/vnd.apache.parquet",
}
