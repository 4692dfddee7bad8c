"""An import-linter contract. Its own kinds see another package only by its first name."""

import re

from importlinter import Contract, ContractCheck, fields, output

_PRIVATE = re.compile(r"\b(keras|tensorflow)(\.| import .*\b)(src|python|core|compiler|tsl|_\w+)\b")


class OnlyWithin(Contract):
    """Only the modules in `package` import private modules of TensorFlow and Keras."""

    package = fields.StringField()

    def check(self, graph, verbose):
        found = [
            f"{importer}:{line['line_number']}: {line['line_contents']}"
            for library in ("tensorflow", "keras")
            for importer in graph.find_modules_that_directly_import(library)
            for line in graph.get_import_details(importer=importer, imported=library)
            if _PRIVATE.search(line["line_contents"]) and not importer.startswith(self.package)
        ]
        return ContractCheck(kept=not found, metadata={"found": sorted(found)})

    def render_broken_contract(self, check):
        for line in check.metadata["found"]:
            output.print_error(line)
