"""`python -m ringleader.trainer CONFIG`: one rank of a training run, under its guard."""

import sys

from ringleader.trainer.process.start_variables import restart_with_variables

if __name__ == "__main__":
    restart_with_variables()  # before the imports that would be done twice
    from ringleader.trainer.entry import main

    sys.exit(main(sys.argv[1:]))
