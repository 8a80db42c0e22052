"""The examples that need neither PyTorch nor a peer, and the rules that sort and run them all."""

import pytest
from examples import each_example, page_blocks, run_blocks


@each_example(None)
def test_example(example, tmp_path):
    example(tmp_path)


def test_blocks_go_to_the_suite_that_can_run_them():
    blocks = {
        "import numpy as np": None,
        "import numpy as np\nfrom fasthsic.torch import HSICLoss": "torch",
        "HSICLoss()": "torch",
        "np.eye(2)": None,
        ">>> import lingam.hsic": "peers",
    }
    page = "".join(f"Text.\n```python\n{text}\n```\n" for text in blocks)
    assert [suite for _, suite in page_blocks(page)] == list(blocks.values())


@pytest.mark.parametrize("last", ["assert x == 2", ">>> x\n2"])
def test_a_wrong_example_fails(last, tmp_path):
    run_blocks("page", ["x = 2", last], tmp_path)
    with pytest.raises(AssertionError):
        run_blocks("page", ["x = 1", last], tmp_path)


def test_only_the_last_digit_of_a_fraction_may_differ(tmp_path):
    shown = ">>> print(x)\n3 0.25 1.2e-09"
    run_blocks("page", ["x = '3 0.26 1.1e-09'", shown], tmp_path)
    for wrong in "4 0.25 1.2e-09", "3 0.27 1.2e-09", "3 0.25 1.2e-08", "3 0.25", "3 0.3 1.2e-09":
        with pytest.raises(AssertionError):
            run_blocks("page", [f"x = {wrong!r}", shown], tmp_path)
