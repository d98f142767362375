"""The ways in which users get the source: a wheel, an sdist, and a clone that has no links."""

import shutil
import tomllib
from pathlib import Path

import pytest

from tests.support import ROOT, python

SOURCES = {"fastmlp": "fastmlp", "fastmlp.kernels": "kernels"}


def test_every_folder_of_code_is_packaged():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["tool"]["setuptools"]
    found = {
        ".".join((package, *module.parent.relative_to(ROOT / folder).parts))
        for package, folder in SOURCES.items()
        for module in (ROOT / folder).rglob("*.py")
    }
    assert settings["package-dir"] == SOURCES
    assert set(settings["packages"]) == found


@pytest.mark.parametrize("link", ["text", "missing"])
def test_the_source_trains_without_the_link(link, tmp_path):
    for folder in SOURCES.values():
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("kernels"))
    if link == "text":
        (tmp_path / "fastmlp/kernels").write_text("../kernels")
    code = """
import sys
import fastmlp
model = fastmlp.MLP(1, [fastmlp.Dense(2)], optimizer=fastmlp.SGD(1))
model.fit([[-1], [1]], [1, 0], 20, progress=False)
assert model.predict([[-1], [1]]).tolist() == [1, 0]
print(sys.modules["fastmlp.kernels.train"].__file__)
"""
    assert Path(python(code, root=tmp_path)) == tmp_path / "kernels/train.py"
