"""An editable install finds what a wheel would lack. tests/soak/test_install.py builds one."""

import tomllib

from tests.rigs.product import CHECKOUT


def test_every_file_of_the_package_is_declared():
    declared = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["tool"]["setuptools"]
    folders = [CHECKOUT.joinpath(*name.split(".")[1:]) for name in declared["packages"]]
    patterns = ["*.py", *declared["package-data"]["*"]]
    shipped = {path for folder in folders for each in patterns for path in folder.glob(each)}
    roots = (CHECKOUT / name for name in declared["package-dir"].values())
    files = {path for root in roots for path in root.rglob("[!.]*.*") if path.suffix != ".pyc"}
    assert files - shipped == set()
