"""Arrow and Parquet, and what they will take in memory."""
