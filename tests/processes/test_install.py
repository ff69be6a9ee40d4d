"""Installed away from the checkout, with only its required packages, nbdist scores an array."""

import subprocess
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SCORE = """
import importlib.resources, nbdist
assert importlib.resources.files(nbdist).joinpath("py.typed").is_file()
print(nbdist.__file__, nbdist.MultivariateNormal([0, 0], [[1, 0.5], [0.5, 2]]).logpdf([[0, 0]]))
"""


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installation(source, tmp_path):
    def python(*args):
        command = [tmp_path / "env" / "bin" / "python", "-I", *args]
        return subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, text=True)

    venv.create(tmp_path / "env", with_pip=True)
    if source == "wheel":
        python("-m", "pip", "wheel", "--no-deps", ROOT)
    python("-m", "pip", "install", next(tmp_path.glob("*.whl"), f"git+{ROOT.as_uri()}"))
    place, value = python("-c", SCORE).stdout.split()
    assert Path(place).is_relative_to(tmp_path)
    assert value == "[-2.11768496]"
