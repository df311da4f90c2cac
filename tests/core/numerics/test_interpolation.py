import numpy as np
import pytest

from corestream.numerics.interpolation import interpolate


@pytest.mark.parametrize("knots", [2, 3, 4, 7, 64, 1001])
def test_interpolation_agrees_with_numpy_at_steps_and_beyond_the_ends(knots):
    rng = np.random.default_rng(knots)
    for xs in (np.sort(rng.normal(size=knots)), np.repeat(np.sort(rng.normal(size=knots // 2)), 2)):
        ys = rng.normal(size=len(xs))
        arguments = np.concatenate([rng.normal(0, 3, 600), xs, [-1e300, 1e300]])
        np.testing.assert_allclose(interpolate(arguments, xs, ys), np.interp(arguments, xs, ys), atol=1e-12)
