"""causal-learn's PC on nonlinear graphs: python bench/studies/discovery.py GRAPHS TEST...

TEST is a name that `pc` takes, such as fasthsic, kci or rcit. Times are CPU seconds.
"""

import sys
import time

import numpy as np
from causallearn.search.ConstraintBased.PC import pc
from conditional_models import nonlinear_graph

import fasthsic.compat


def main(graphs, tests):
    fasthsic.compat.register_causallearn()
    for test in tests:
        np.random.seed(0)  # RCIT draws from the global generator
        errors = []
        for seed in range(graphs):
            data, edges = nonlinear_graph(np.random.default_rng(seed), 1000)
            start = time.process_time()
            found = pc(data, 0.05, test, show_progress=False).G.graph != 0
            seconds = time.process_time() - start
            errors.append(int((found != (edges | edges.T)).sum()) // 2)
            print(f"{test} graph {seed}: {errors[-1]} skeleton errors, {seconds:.2f} s", flush=True)
        print(f"{test}: {np.mean(errors):.2f} errors on average")


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2:])
