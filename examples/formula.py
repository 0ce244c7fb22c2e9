"""A formula of one's own beside NumPy: the energy of charges that repel, and from it the forces on them.

`python -m examples.formula`. One function serves both libraries. NumPy makes every table of pairs in memory,
where Glasswork can fuse the steps, and differentiate them too.
"""

import timeit

import numpy as np

import glasswork as gw

SOFTENING = 0.01  # keeps the energy finite where two charges meet


def energy(places):
    xp = places.__array_namespace__()
    x, y, z = (places[:, None, axis] - places[None, :, axis] for axis in range(3))
    return xp.sum(1 / xp.sqrt(x * x + y * y + z * z + SOFTENING)) / 2


def forces_by_hand(places):
    gaps = places[:, None] - places[None, :]
    return np.sum(gaps * (np.sum(gaps * gaps, axis=-1, keepdims=True) + SOFTENING) ** -1.5, axis=1)


compiled_energy = gw.jit(energy)
forces = gw.jit(gw.grad(lambda places: -energy(places)))


def compare(name, ours, numpys, places):
    got, want = ours(places).numpy(), numpys(places)  # The first call compiles.
    error = np.max(np.abs(got - want)) / np.max(np.abs(want))
    times = [1e3 * min(timeit.repeat(lambda f=f: f(places), number=1, repeat=5)) for f in (ours, numpys)]
    print(f"{name}: Glasswork {times[0]:.1f} ms, NumPy {times[1]:.1f} ms, relative difference {error:.0e}")


def main():
    places = np.random.default_rng(0).standard_normal((2000, 3), np.float32)
    compare("energy", compiled_energy, energy, places)
    compare("forces", forces, forces_by_hand, places)


if __name__ == "__main__":
    main()
