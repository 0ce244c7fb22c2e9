"""Makes the seed that each call gives to a model with random operators."""

from __future__ import annotations

import operator
import os
from contextlib import suppress
from typing import Any

import numpy as np

from glasswork.errors import InputError
from glasswork.ir.dtype import Array
from glasswork.program.source import SEED, Signature

# The checking tools draw from this seed. It is also what `seeded_array` makes up for an integer input.
FIXED_SEED = 1


def fresh_seed(call: int) -> dict[str, Array]:
    """Returns the feed for a call that has no seed. The system's randomness differs after a fork too."""
    return {SEED.name: np.array([int.from_bytes(os.urandom(8), "little", signed=True), call], np.int64)}


def given_seed(signature: Signature, seed: Any = FIXED_SEED) -> dict[str, Array]:
    """Returns the feed that makes all of a model's draws follow from `seed`, if the model draws at all."""
    with suppress(TypeError):
        if 0 <= (number := operator.index(seed)) < 2**63:
            return {SEED.name: np.full(2, number, np.int64)} if signature.draws else {}
    raise InputError(f"expected a whole number from 0 to 2**63 - 1 as the seed, but found {seed!r}.")
