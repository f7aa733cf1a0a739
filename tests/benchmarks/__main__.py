"""Run every benchmark, or one: python -m tests.benchmarks [--list | MODULE [CASE...] [OPTION...]]

A benchmark is any module in this folder that runs as a program.
"""

import ast
import subprocess
import sys
from pathlib import Path


def benchmarks():
    """Each benchmark's name, with the first line of its docstring."""
    sources = {
        path.stem: path.read_text() for path in sorted(Path(__file__).parent.glob("[!_]*.py"))
    }
    return {
        name: (ast.get_docstring(ast.parse(source)) or "").partition("\n")[0]
        for name, source in sources.items()
        if '\nif __name__ == "__main__":' in source
    }


def main(arguments):
    known = benchmarks()
    if arguments and arguments[0] not in known:
        print(__doc__, *(f"  {name:14}{summary}" for name, summary in known.items()), sep="\n")
        return 0 if arguments[0] in ("--list", "--help") else 2
    failed = []
    for name in arguments[:1] or known:
        print(f"\n== {name}: {known[name]}", flush=True)
        if subprocess.call([sys.executable, "-m", f"tests.benchmarks.{name}", *arguments[1:]]):
            failed.append(name)
    return f"Failed: {', '.join(failed)}" if failed else 0


sys.exit(main(sys.argv[1:]))
