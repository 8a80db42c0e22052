"""The conditional test beside KCI and RCIT, and the joint test beside hyppo."""

from functools import partial

from benchmarks.conditional import confounded, independent
from harness import Job, Peer

import fasthsic

KCI = Peer(
    "KCI_CInd", "causallearn.utils.KCI.KCI", lambda kci, *data: kci.KCI_CInd().compute_pvalue(*data)
)
RCIT = Peer(
    "RCIT", "causallearn.utils.RCIT.RCIT", lambda rcit, *data: rcit.RCIT().compute_pvalue(*data)
)
DHSIC = Peer("hyppo", "hyppo.d_variate", lambda hyppo, *data: hyppo.dHsic().test(*data))


def conditional_job(n, columns, peers, distribution="standard_normal", **options):
    tails = f", {distribution.removeprefix('standard_')}".replace(", normal", "")
    return Job(
        f"conditional_hsic_test, n = {n:,}, given {columns} column{'s' * (columns > 1)}{tails}",
        data=partial(confounded, n, columns, distribution),
        ours=fasthsic.conditional_hsic_test,
        peers=peers,
        **options,
    )


JOBS = [
    conditional_job(2_000, 2, [KCI], target=200),
    conditional_job(2_000, 2, [RCIT], target=1),
    conditional_job(100_000, 2, [RCIT], memory=True),
    Job(
        "joint_hsic_test, n = 200, 3 variables",
        data=partial(independent, 200, 3),
        ours=fasthsic.joint_hsic_test,
        peers=[DHSIC],
    ),
    Job(
        "joint_hsic_test, n = 20,000, 3 variables",
        data=partial(independent, 20_000, 3),
        ours=fasthsic.joint_hsic_test,
        memory=True,
    ),
    *(
        conditional_job(n, columns, [KCI, RCIT] if n <= 300 else [RCIT], tails, group="conditional")
        for n, columns, tails in [
            (20, 1, "standard_normal"),
            (100, 2, "standard_normal"),
            (300, 3, "standard_normal"),
            (300, 500, "standard_normal"),
            (2_000, 2, "standard_cauchy"),
            (2_000, 5, "standard_normal"),
            (2_000, 5, "poisson"),
            (2_000, 50, "standard_normal"),
            (2_000, 500, "standard_normal"),
            (20_000, 5, "standard_normal"),
        ]
    ),
]
