"""How often the 95% intervals of a rate hold its true value: python benchmarks/interval_coverage.py

Units are single items, or blocks of 5 to 30 items with a rate of their own about the true one.
"""

import itertools

import numpy as np

from fmri_decode.evaluation import statistics

RATES, N_UNITS, N_STUDIES = (0.02, 0.1, 0.3, 0.5, 0.9, 0.98), (12, 40), 400


def units_of(rate: float, n_units: int, in_blocks: bool, rng: np.random.Generator) -> np.ndarray:
    sizes = rng.integers(5, 31, n_units) if in_blocks else np.ones(n_units, int)
    return np.column_stack([rng.binomial(sizes, rng.beta(2 * rate, 2 * (1 - rate), n_units)), sizes]).astype(float)


def main() -> None:
    rng = np.random.default_rng(0)
    for in_blocks, n_units in itertools.product((False, True), N_UNITS):
        coverages = []
        for rate in RATES:
            studies = (units_of(rate, n_units, in_blocks, rng) for _ in range(N_STUDIES))
            intervals = np.array([statistics.interval(units, "ratio", is_rate=True) for units in studies])
            coverages.append(f"{rate}: {np.mean((intervals[:, 0] <= rate) & (rate <= intervals[:, 1])):.3f}")
        print(f"{n_units} {'blocks' if in_blocks else 'items'}: {', '.join(coverages)}", flush=True)


if __name__ == "__main__":
    main()
