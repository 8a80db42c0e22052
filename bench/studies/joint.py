"""How often the joint test rejects at the 5% level: python bench/studies/joint.py DRAWS"""

import sys

import numpy as np

from fasthsic import joint_hsic_test


def signs(rng, n):
    x, y, size = rng.normal(size=(3, n))
    return x, y, np.sign(x * y) * np.abs(size)


MODELS = {
    "3 normal": lambda rng, n: rng.normal(size=(3, n)),
    "5 Cauchy": lambda rng, n: rng.standard_cauchy((5, n)),
    "3 of 4 correlated columns": lambda rng, n: rng.normal(size=(3, n, 4)).cumsum(axis=2),
    "3 events of 5%": lambda rng, n: rng.random((3, n)) < 0.05,
    "independent in pairs only": signs,
}

if __name__ == "__main__":
    for name, model in MODELS.items():
        for n in (50, 300):
            samples = (model(np.random.default_rng(seed), n) for seed in range(int(sys.argv[1])))
            rate = np.mean([joint_hsic_test(*sample).pvalue <= 0.05 for sample in samples])
            print(f"{name:27} n = {n:3} {rate:.3f}", flush=True)
