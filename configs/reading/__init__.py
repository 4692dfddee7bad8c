"""From a file as people save it to checked data, with errors that name file and line."""
