"""`kubectl_complete-acme_solver`, which kubectl runs to complete the plugin's arguments."""

import sys

from click.shell_completion import ShellComplete

from solvers.cli.root import root

# The last line tells the shell what to do when nothing is offered.
_OFFER_FILES, _OFFER_NOTHING = ":0", ":4"


def for_kubectl() -> None:
    *words, typed = sys.argv[1:] or [""]
    items = ShellComplete(root, {}, "acme-solver", "").get_completions(words, typed)
    for item in items:
        if item.type == "plain":
            print(item.value + (f"\t{item.help}" if item.help else ""))
    print(_OFFER_FILES if any(item.type != "plain" for item in items) else _OFFER_NOTHING)
