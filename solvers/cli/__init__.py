"""The `acme-solver` command. One module a command, imported only when it runs."""

import sys


def main() -> None:
    if sys.argv[1:2] == ["respond"]:
        from solvers.cli.solver_pod import run_if_plain

        run_if_plain(sys.argv[2:])

    from importlib.machinery import PathFinder

    from solvers.cli.root import root

    if (found := PathFinder.find_spec("providers")) and not found.submodule_search_locations:
        sys.exit(
            f"Error: {found.origin} hides acme-solver's own package `providers`. Rename that "
            "file, or take its folder out of PYTHONPATH."
        )

    root()
