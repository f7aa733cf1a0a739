"""The `acme-solver` command. One module a command, imported only when it runs."""


def main() -> None:
    from solvers.cli.root import root

    root()
