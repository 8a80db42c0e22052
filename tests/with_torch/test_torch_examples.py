"""The examples that import PyTorch."""

from examples import each_example


@each_example("torch")
def test_example(example, tmp_path):
    example(tmp_path)
