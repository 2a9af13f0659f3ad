"""What every Python process of a trial gets: the mirror, no trackers, no ranks."""

import functools
import os
import sys
from typing import Any

from hotstep.model import torch_names
from hotstep.tuning.runtime import after_import
from hotstep.tuning.trial import files, landlock, orders
from hotstep.tuning.trial.mirror import Mirror

_SYSTEM = ["/dev", "/proc"]


def environment(folder: str) -> dict[str, str]:
    """What a trial adds to the user's environment."""
    startup = os.path.join(os.path.dirname(__file__), "startup")
    return {
        orders.FOLDER_VARIABLE: folder,
        "PYTHONPATH": os.pathsep.join(filter(None, [startup, os.environ.get("PYTHONPATH")])),
        "TMPDIR": os.path.join(folder, "tmp"),
        "PYTHONDONTWRITEBYTECODE": "1",
        "WANDB_MODE": "disabled",
        "COMET_MODE": "DISABLED",
        "COMET_START_ONLINE": "0",
        "NEPTUNE_MODE": "debug",
        "CLEARML_OFFLINE_MODE": "1",
        "SWANLAB_MODE": "disabled",
        "MLFLOW_TRACKING_URI": _mlflow_store(folder),
    }


def install(folder: str, asked: orders.Orders) -> None:
    """In the trial's first process."""
    mirror = _mirror(folder, asked)
    mirror.create()
    os.chdir(mirror.to_enter(asked.cwd))
    if landlock.version():
        landlock.allow_writes_only_in([folder, *asked.writable, *_SYSTEM])
    _install(folder, mirror)


def install_in_child() -> None:
    folder = os.environ.get(orders.FOLDER_VARIABLE)
    if folder and os.path.isdir(_mirror_root(folder)):
        mirror = _mirror(folder, orders.read_orders(folder))
        os.chdir(mirror.to_enter(os.getcwd()))
        _install(folder, mirror)


def _mirror_root(folder: str) -> str:
    return os.path.join(folder, "mirror")


def _mirror(folder: str, asked: orders.Orders) -> Mirror:
    return Mirror(_mirror_root(folder), [folder, *asked.writable, *_SYSTEM])


def _install(folder: str, mirror: Mirror) -> None:
    redirection = files.Redirection(mirror)
    redirection.install()
    if not landlock.version():
        files.refuse_other_writes(redirection)
    # A script's own arguments to these override the environment.
    after_import("wandb", _disable_wandb)
    after_import("mlflow", functools.partial(_keep_mlflow_local, folder))
    after_import(torch_names.PROCESS_GROUP_MODULE, functools.partial(_watch_for_ranks, folder))


def _mlflow_store(folder: str) -> str:
    return f"sqlite:///{folder}/mlflow.db"


def _disable_wandb() -> None:
    wandb: Any = sys.modules["wandb"]
    if init := getattr(wandb, "init", None):
        wandb.init = lambda *args, **kwargs: init(*args, **kwargs | {"mode": "disabled"})


def _keep_mlflow_local(folder: str) -> None:
    mlflow: Any = sys.modules["mlflow"]
    if choose := getattr(mlflow, "set_tracking_uri", None):
        mlflow.set_tracking_uri = lambda *_, **__: choose(_mlflow_store(folder))


def _watch_for_ranks(folder: str) -> None:
    module: Any = sys.modules[torch_names.PROCESS_GROUP_MODULE]
    original = module.init_process_group

    @functools.wraps(original)
    def init_process_group(*args: Any, **kwargs: Any) -> Any:
        size = args[3] if len(args) > 3 else kwargs.get("world_size", -1)
        if max(size, int(os.environ.get("WORLD_SIZE") or 1)) > 1:
            open(os.path.join(folder, orders.RANKS), "w").close()
            os._exit(1)
        return original(*args, **kwargs)

    module.init_process_group = init_process_group
