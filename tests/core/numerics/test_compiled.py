"""Kernels are compiled once, say so, and outlive damage to their cache."""

import gc
import importlib.util
import struct
import subprocess
import sys

import numba
import numpy as np
import pytest
from processes import environment

from corestream.numerics.allocation import empty, zeros
from corestream.numerics.compiled import kernel

FACTOR = 1234.5678
SOURCE = f"""
from corestream.numerics.compiled import kernel

@kernel
def scaled(value):
    return {FACTOR} * value

@kernel
def first_scaled(values):
    return scaled(values[0])
"""
ONES = np.ones(1)

DAMAGES = {
    "emptied": lambda data: b"",
    "cut short": lambda data: data[: len(data) // 2],
    "zeroed": lambda data: bytes(len(data)),
    "a constant changed": lambda data: data.replace(struct.pack("d", FACTOR), struct.pack("d", 7)),
}


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def load(tmp_path, cache, monkeypatch):
    """Imports the kernels afresh, as a new process would."""
    (tmp_path / "kernels.py").write_text(SOURCE)

    def fresh():
        spec = importlib.util.spec_from_file_location("kernels", tmp_path / "kernels.py")
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, "kernels", module)
        spec.loader.exec_module(module)
        return module

    return fresh


def cache_hits(function):
    return sum(function._dispatcher.stats.cache_hits.values())


@pytest.mark.parametrize(
    ("suffix", "damage"),
    [("nbi", "emptied"), ("nbi", "cut short"), ("nbi", "zeroed"), *(("nbc", damage) for damage in DAMAGES)],
)
def test_a_damaged_cache_file_is_written_anew(load, cache, suffix, damage):
    assert load().scaled(1.0) == FACTOR
    (file,) = cache.rglob(f"*.{suffix}")
    file.write_bytes(DAMAGES[damage](file.read_bytes()))

    recovering, later = load().scaled, load().scaled
    assert (recovering(1.0), cache_hits(recovering)) == (FACTOR, 0)
    assert (later(1.0), cache_hits(later)) == (FACTOR, 1)


def test_code_that_is_filed_under_another_signature_is_not_run(load, cache):
    first_scaled = load().first_scaled
    assert first_scaled(ONES) == first_scaled(ONES.astype(np.float32)) == FACTOR
    double, single = sorted(cache.rglob("*first_scaled*.nbc"))
    double.write_bytes(single.read_bytes())
    assert load().first_scaled(ONES) == FACTOR


def test_a_kernel_runs_when_its_cache_can_be_neither_read_nor_written(load, cache):
    load().scaled(1.0)
    (index,) = cache.rglob("*.nbi")
    index.unlink()
    index.mkdir()
    assert load().scaled(1.0) == FACTOR


def test_only_a_run_that_compiles_says_so_and_only_once(load, cache, tmp_path):
    script = "import numpy, kernels; kernels.first_scaled(numpy.ones(1)); kernels.scaled(1)"
    first, second = (
        subprocess.run(
            [sys.executable, "-c", script],
            cwd=tmp_path,
            env=environment(NUMBA_CACHE_DIR=str(cache)),
            capture_output=True,
            text=True,
            check=True,
        )
        for _ in range(2)
    )
    (line,) = first.stderr.splitlines()
    assert "compiling" in line
    assert first.stdout == second.stdout == second.stderr == ""


def test_a_kernel_allocates_the_arrays_that_numpy_would(cache):
    @kernel
    def allocate(n):
        return zeros(n), zeros((2, n, 3), np.int32), empty((n, 0), np.float32), zeros((n, 2), np.bool_)

    for made, expected in zip(allocate(5), allocate.py_func(5), strict=True):
        np.testing.assert_array_equal(made, expected, strict=True)
        assert made.flags.c_contiguous
        assert made.flags.writeable


@pytest.mark.parametrize("collecting", [True, False])
def test_compiling_leaves_the_garbage_collector_as_it_was(load, collecting):
    (gc.enable if collecting else gc.disable)()
    try:
        load().first_scaled(ONES)
        assert gc.isenabled() == collecting
    finally:
        gc.enable()
