"""Random draws that depend on a salted seed and a position alone, so chunking cannot move them."""

import hashlib

import numpy as np

from conformal_core.compiled import helper, kernel
from conformal_core.types import Floats, Ints


def random_key(seed: int, purpose: str) -> int:
    """A key for `uniform` that shares nothing with a user's generator of the same seed."""
    digest = hashlib.sha256(f"conformal_core/{purpose}/{seed}".encode()).digest()
    return int.from_bytes(digest[:8], "little") >> 2


@helper
def uniform(key: int) -> float:
    """A draw on (0, 1] that depends on `key` alone (the SplitMix64 mixer)."""
    bits = np.uint64(key) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float(np.int64((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) + 1) * 2.0**-53


@kernel
def uniforms(key: int, numbers: Ints) -> Floats:
    draws = np.empty(len(numbers))
    for i in range(len(numbers)):
        draws[i] = uniform(key + numbers[i])
    return draws
