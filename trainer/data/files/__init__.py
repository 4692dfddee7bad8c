"""Finding data files and reading their formats. The sources build on these."""
