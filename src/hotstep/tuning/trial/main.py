"""A trial: `python -P -m hotstep.tuning.trial.main FOLDER`."""

import atexit
import os
import random
import sys
import traceback
from typing import Any

from hotstep.tuning.runtime import after_import
from hotstep.tuning.trial import guards, orders, processes
from hotstep.tuning.trial.watcher import Watcher


def main(folder: str) -> None:
    processes.supervise()
    asked = orders.read_orders(folder)
    guards.install(folder, asked)
    sys.path.insert(0, asked.cwd)  # where `python` puts the script's folder
    _fix_seeds()
    if not asked.launcher:
        from runpy import run_module

        sys.argv[1:] = asked.arguments
        run_module("hotstep", run_name="__main__")
        return

    def finish(report: orders.Report) -> None:
        orders.write(folder, orders.REPORT, report)
        os._exit(0)  # at once, so that no `finally` saves a model of ten steps

    sys.argv[:] = [asked.launcher_path, *asked.arguments]
    launcher: dict[str, Any] = {"__name__": "launcher", "__file__": asked.launcher_path}
    exec(compile(asked.launcher, "<launcher>", "exec", dont_inherit=True), launcher)
    launcher["after_import"]("torch", launcher["apply_changes"])
    watcher = Watcher(asked, finish)  # later, so that its hooks lie outside the changes'
    atexit.register(watcher.script_ended)  # registered first, it runs after the script's threads
    try:
        launcher["run_script"]()
    except BaseException as error:
        if not isinstance(error, SystemExit) or error.code:
            traceback.print_exc()
            watcher.script_failed(error)


def _fix_seeds() -> None:
    """A script that chooses its own seeds does so later, and keeps them."""

    def seed_numpy() -> None:
        generators: Any = sys.modules["numpy.random"]
        generators.seed(0)
        generators.bit_generator.randbits = random.Random(0).getrandbits  # for default_rng()

    random.seed(0)
    after_import("numpy.random", seed_numpy)
    after_import("torch", lambda: sys.modules["torch"].manual_seed(0))


if __name__ == "__main__":
    main(sys.argv[1])
