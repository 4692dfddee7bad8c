"""`python -m ringleader.launcher`, for sites where a console script cannot be relied on."""

from ringleader.launcher.cli.app import main

main()
