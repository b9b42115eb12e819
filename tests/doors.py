"""An import contract: from outside, a package is imported only through its `__init__`."""

from importlinter import Contract, ContractCheck, output

# Programs that start outside the host, with every import at the cost of each run. They are behind the sandbox's door.
NO_DOOR = "langchain_agent_skills.sandbox.standalone"


def door_passed(importer, imported):
    """Return the package whose `__init__` this import reaches past, or None."""
    parts = imported.split(".")
    packages = (".".join(parts[:depth]) for depth in range(2, len(parts)))
    doors = (package for package in packages if package != NO_DOOR)
    return next((door for door in doors if not f"{importer}.".startswith(f"{door}.")), None)


class Doors(Contract):
    def check(self, graph, verbose):
        passed = [
            f"{importer} imports {imported}. Import it from {door}."
            for importer in sorted(graph.modules)
            for imported in sorted(graph.find_modules_directly_imported_by(importer))
            if (door := door_passed(importer, imported))
        ]
        return ContractCheck(kept=not passed, metadata={"passed": passed})

    def render_broken_contract(self, check):
        for line in check.metadata["passed"]:
            output.print_error(line)
