"""`python -m ringleader.trainer CONFIG`: one rank of a training run, under its guard."""

import sys

from ringleader.trainer.process.hashing import fix_string_hashing

if __name__ == "__main__":
    fix_string_hashing()  # before the imports that would be done twice
    from ringleader.trainer.entry import main

    sys.exit(main(sys.argv[1:]))
