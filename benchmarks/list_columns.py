"""Processor time of `Stream.add` for embeddings in a list column, beside the same rows as an array."""

import argparse
import tempfile
import time
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from common import Table
from pyarrow import feather, parquet

from corestream import Stream
from corestream.io.inputs import Input, is_input


def cpu_seconds(action, *arguments):
    times = []
    for _ in range(2):
        start = time.process_time()
        action(*arguments)
        times.append(time.process_time() - start)
    return min(times)


def read(items, stream):
    if is_input(items, stream.settings):
        return sum(map(len, Input(items, stream.settings, None, None, None, None, {})))
    return len(items)


def sources(rows, folder):
    table = pa.table({"v": pa.ListArray.from_arrays(np.arange(len(rows) + 1) * rows.shape[1], rows.ravel())})
    np.save(folder / "a.npy", rows)
    parquet.write_table(table, folder / "a.parquet")
    feather.write_feather(table, folder / "a.arrow", compression="uncompressed")
    lists = rows.astype(np.float64).round(8).tolist()
    (folder / "a.json").write_bytes(msgspec.json.encode({"points": lists}))
    (folder / "a.jsonl").write_bytes(msgspec.json.Encoder().encode_lines({"v": row} for row in lists))
    return {
        "array": rows,
        "pyarrow": table,
        "pandas": pd.DataFrame({"v": list(rows)}),
        "Polars": pl.from_arrow(table),
        "npy file": folder / "a.npy",
        "Arrow file": folder / "a.arrow",
        "Parquet file": folder / "a.parquet",
        "JSON batch file": folder / "a.json",
        "JSON lines file": folder / "a.jsonl",
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=30_000)
    parser.add_argument("--dim", type=int, default=384)
    options = parser.parse_args()
    rows = np.random.default_rng(0).normal(size=(options.rows, options.dim)).astype(np.float32)
    settings = {"columns": ["v"], "dim": options.dim}
    Stream(**settings).add(rows)
    table = Table("items", "reading, s", "whole `add`, s")
    with tempfile.TemporaryDirectory() as folder:
        for name, items in sources(rows, Path(folder)).items():
            adding = cpu_seconds(lambda each: Stream(**settings).add(each), items)
            table.row(name, cpu_seconds(read, items, Stream(**settings)), adding)


if __name__ == "__main__":
    main()
