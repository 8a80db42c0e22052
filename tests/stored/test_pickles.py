"""Every release's pickles open whole, and new ones name only paths that stay."""

import copy
import io
import pickle
from pathlib import Path

import numpy as np
import pytest
from fresh import run_python
from stored.objects import answers, objects

RELEASES = {
    f"{path.stem} {name}": entry
    for path in sorted(Path(__file__).parent.glob("*.pickle"))
    for name, entry in pickle.loads(path.read_bytes()).items()
}
LASTING = {"fasthsic", "fasthsic.compat", "fasthsic.sklearn", "fasthsic._stored"}


def assert_same(found, expected):
    for a, b in zip(found, expected, strict=True):
        if np.asarray(b).dtype.kind == "f":
            np.testing.assert_allclose(a, b, rtol=1e-7, atol=1e-9 * np.max(np.abs(b)))
        else:
            np.testing.assert_equal(a, b)


@pytest.mark.filterwarnings("ignore:Trying to unpickle estimator")
@pytest.mark.parametrize("name", RELEASES)
def test_a_released_pickle_gives_the_answers_that_it_gave(name):
    saved, expected = RELEASES[name]
    thing = pickle.loads(saved)
    assert repr(thing)
    for version in (thing, pickle.loads(pickle.dumps(thing)), copy.deepcopy(thing)):
        assert_same(answers(version, name.split()[0]), expected)


@pytest.mark.parametrize("name", ["0.1.0 two by two", "0.1.0 compat", "0.1.0 functions"])
def test_it_opens_before_fasthsic_is_imported(name, tmp_path):
    (tmp_path / "saved").write_bytes(RELEASES[name][0])
    process = run_python(f"import pickle; pickle.load(open({str(tmp_path / 'saved')!r}, 'rb'))")
    assert process.returncode == 0, process.stderr


def test_new_pickles_name_only_lasting_paths():
    modules = set()

    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            modules.add(module)
            return super().find_class(module, name)

    for thing in objects().values():
        assert_same(answers(Recorder(io.BytesIO(pickle.dumps(thing))).load()), answers(thing))
    assert {module for module in modules if module.startswith("fasthsic")} == LASTING
