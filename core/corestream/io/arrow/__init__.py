"""Tables that pyarrow reads: Arrow, Parquet and data frames, with guards on their unpacked size."""
