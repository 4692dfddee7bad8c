"""`python -m ringleader.trainer CONFIG`: one rank of a training run, under its guard."""

import sys

from ringleader.trainer.entry import main

if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
