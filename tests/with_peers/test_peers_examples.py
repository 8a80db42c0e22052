"""The examples that import a peer."""

from examples import each_example


@each_example("peers")
def test_example(example, tmp_path):
    example(tmp_path)
