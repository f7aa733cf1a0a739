"""The `acme-solver` command. One module a command, imported only when it runs."""

import sys


def main() -> None:
    if sys.argv[1:2] == ["respond"]:
        from solvers.cli.solver_pod import run_if_plain

        run_if_plain(sys.argv[2:])

    from solvers.cli.root import root

    root()
