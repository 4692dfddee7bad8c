"""Install Ringleader into this Python, beside a TensorFlow and a Horovod that are to stay.

pip knows no TensorFlow under another name, such as tensorflow-cpu or tensorflow-rocm, and would put
its own over it. Arguments go to pip.
"""

import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions, version
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]


def main() -> None:
    names = [
        x for x in packages_distributions().get("tensorflow", ()) if x.startswith("tensorflow")
    ]
    if not names:
        sys.exit(
            f"{sys.executable} has no TensorFlow; load the site's module, and make the environment "
            "with --system-site-packages"
        )
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text("utf-8"))["project"]
    others = [line for line in project["dependencies"] if not line.startswith("tensorflow")]
    install = [sys.executable, "-m", "pip", "install", *sys.argv[1:]]
    # Named, so that pip keeps to the NumPy and the protobuf that it needs.
    for arguments in ([f"{names[0]}=={version(names[0])}", *others], ["--no-deps", str(CHECKOUT)]):
        if code := subprocess.call([*install, *arguments]):
            sys.exit(code)


if __name__ == "__main__":
    main()
