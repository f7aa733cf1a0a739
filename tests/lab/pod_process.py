"""A light pod's program, forked from a process that has already imported its libraries."""

import asyncio
import multiprocessing
import os
import sys
from contextlib import suppress

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["aiohttp.web", "click", __name__])


def _main(arguments, environment, log):
    output = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(output, 1)
    os.dup2(output, 2)
    os.environ.update(environment)
    if "PYTHONPATH" in environment:
        sys.path.insert(0, environment["PYTHONPATH"])
    sys.argv = ["acme-solver", *arguments]
    # Imported after the fork, so that a lab that stays up runs the code as it is now.
    from solvers.cli import main

    main()


class PodProcess:
    def __init__(self, arguments, environment, log, on_exit):
        self.exit_code = None
        self._process = _FORKS.Process(target=_main, args=(arguments, environment, str(log)))
        self._process.start()
        self._ended = asyncio.Event()
        asyncio.get_running_loop().add_reader(self._process.sentinel, self._reap, on_exit)

    def _reap(self, on_exit):
        asyncio.get_running_loop().remove_reader(self._process.sentinel)
        self._process.join()
        code = self._process.exitcode
        self.exit_code = code if code >= 0 else 128 - code
        self._process.close()
        self._ended.set()
        on_exit()

    async def stop(self, grace):
        for signal, patience in ((self._process.terminate, grace), (self._process.kill, None)):
            if self.exit_code is None:
                signal()
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._ended.wait(), patience)
