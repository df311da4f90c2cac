"""Generated rays towards targets, as line-sets (n, m, 2, d), for the fits that must find the targets."""

import numpy as np

CAMERAS = ("around", "fixed", "sideways", "forward")


def scene(seed, targets, cameras="around", dim=3, rays=5000, noise=1e-3, clutter=0.0, decoys=0, slide=0.0):
    """The line-sets and the targets. `noise` is an angle, and `clutter` the share of sets without a true ray.

    Targets differ sixfold in how often they are seen, and threefold in their noise. `fixed` cameras are five
    stations. `sideways` and `forward` ones move a little, as in a video, and see the targets from one side.
    With `slide`, each target's error also wanders from frame to frame, by about that many times the noise.
    """
    rng = np.random.default_rng(seed)
    truth = rng.uniform(-10, 10, (targets, dim))
    origins = rng.normal(size=(5 if cameras == "fixed" else 300, dim))
    origins *= 40 / np.linalg.norm(origins, axis=1, keepdims=True)
    if cameras in ("sideways", "forward"):
        origins = np.cumsum(rng.normal(0, 0.02, origins.shape), 0)
        origins[:, 0] -= 25
        origins[:, int(cameras == "sideways")] += np.linspace(-2, 2, len(origins))
    frames = rng.integers(len(origins), size=rays)
    starts = origins[frames, None].repeat(1 + decoys, 1)
    popularity = rng.uniform(1, 6, targets)
    seen = rng.choice(targets, rays, p=popularity / popularity.sum())
    aims = rng.uniform(-10, 10, starts.shape)
    true = np.flatnonzero(rng.random(rays) >= clutter)
    aims[true, rng.integers(1 + decoys, size=len(true))] = truth[seen[true]]
    directions = (aims - starts) / np.linalg.norm(aims - starts, axis=2, keepdims=True)
    directions += noise * rng.uniform(0.5, 1.5, targets)[seen, None, None] * rng.normal(size=starts.shape)
    walks = np.cumsum(rng.normal(size=(targets, len(origins), dim)), 1) / np.sqrt(len(origins))
    directions += slide * noise * (walks * rng.lognormal(0, 0.8, (targets, 1, 1)))[seen, frames, None]
    return np.stack([starts, directions], 2), truth
