import numpy as np
import pytest
from fuzz_bytes import FRAME_BYTES, STREAMS, as_replacement, is_merged, samples

# The ends of MessagePack's ranges, its markers, and the top bytes of huge and non-finite floats.
TELLING = [0, 1, 2, 0x7F, 0x80, 0x90, 0xA0, 0xC0, 0xC3, 0xC6, 0xCB, 0xCF, 0xD3, 0xDD, 0xF0, 0xFF]


@pytest.mark.parametrize("choice", range(len(STREAMS)))
def test_a_damaged_export_with_good_checksums_is_refused_or_gives_a_stream_that_works(choice):
    rng, sound, merged = np.random.default_rng(choice), samples()[choice], []
    assert is_merged(sound)
    for turn in range(60):
        sample = bytearray(as_replacement(sound) if turn % 2 else sound)
        for at in rng.integers(1 + FRAME_BYTES, len(sound), rng.integers(1, 3)):
            sample[at] = rng.choice(TELLING)
        merged.append(is_merged(bytes(sample)))
    assert any(merged), "no damage got past the checksums"
    assert not all(merged)
