"""What a Python function means to the recorder. The collector asks once a function."""

import functools
import os
import re
import sys
import sysconfig
from enum import IntEnum
from types import CodeType

from hotstep.model.own_code import OwnCode, is_hotstep


class Role(IntEnum):
    """As in native/tree.h."""

    PLAIN = 0
    METHOD = 1  # counts towards its `self`, if that is a module
    MODULE_CALL = 2
    SET_UP = 3  # builds or tends a module: the operators below it are no forward pass
    DATA = 4
    BACKWARD = 5
    OPTIMIZER_STEP = 6
    OPTIMIZER_OTHER = 7
    OPTIMIZER_INIT = 8
    IMPORT = 9
    TORCH_IMPORT = 10
    COMPILE = 11
    HIDDEN = 12  # hotstep's own, with all that it calls
    GATEWAY = 13  # hotstep's own, but it calls the program
    ENTRANCE = 14  # a gateway below which the program's stack ends
    COMPILER_VISIT = 15  # the compiler's own work, which need not compile anything
    OTHER_PROFILER = 16  # starts torch.profiler


class Author(IntEnum):
    LIBRARY = 0  # torch or the standard library
    PACKAGE = 1
    USER = 2


# By file under torch/, and qualified name.
_TORCH_ROLES = {
    ("__init__.py", "<module>"): Role.TORCH_IMPORT,
    ("nn/modules/module.py", "Module._wrapped_call_impl"): Role.MODULE_CALL,
    ("nn/modules/module.py", "Module._call_impl"): Role.METHOD,
    ("nn/modules/module.py", "Module.__getattr__"): Role.PLAIN,
    ("utils/data/dataloader.py", "DataLoader.__iter__"): Role.DATA,
    ("utils/data/dataloader.py", "_BaseDataLoaderIter.__next__"): Role.DATA,
    ("autograd/profiler.py", "profile._start_trace"): Role.OTHER_PROFILER,
    ("_tensor.py", "Tensor.backward"): Role.BACKWARD,
    ("autograd/__init__.py", "backward"): Role.BACKWARD,
    ("autograd/__init__.py", "grad"): Role.BACKWARD,
    ("optim/optimizer.py", "Optimizer.profile_hook_step.<locals>.wrapper"): Role.OPTIMIZER_STEP,
    ("optim/optimizer.py", "Optimizer.zero_grad"): Role.OPTIMIZER_OTHER,
    ("optim/optimizer.py", "Optimizer.__init__"): Role.OPTIMIZER_INIT,
    ("amp/grad_scaler.py", "GradScaler.step"): Role.OPTIMIZER_OTHER,
    ("amp/grad_scaler.py", "GradScaler.update"): Role.OPTIMIZER_OTHER,
    ("_dynamo/convert_frame.py", "CatchErrorsWrapper.__call__"): Role.COMPILER_VISIT,
    ("_dynamo/convert_frame.py", "_compile"): Role.COMPILE,
    # What surrounds the compilation of a backward graph, which waits until it is first needed.
    ("_dynamo/metrics_context.py", "MetricsContext.__exit__"): Role.COMPILER_VISIT,
    ("fx/graph_module.py", "GraphModule.__deepcopy__"): Role.COMPILER_VISIT,
    ("fx/_lazy_graph_module.py", "_LazyGraphModule.real_recompile"): Role.COMPILER_VISIT,
    ("_inductor/compile_fx.py", "compile_fx_inner"): Role.COMPILE,
    ("jit/_script.py", "script"): Role.COMPILE,
}

_SET_UP_METHODS = re.compile(
    r"__(init|post_init|setstate|deepcopy|setattr)__|_?(apply|to|train|(load_)?state_dict)"
    r"|_?(init(ialize)?|reset|tie|load)_(weights|parameters|params)|(post_init|save_pretrained)"
)

_doors: dict[CodeType, Role] = {}


def mark(function: object, role: Role) -> None:
    """Declares one of hotstep's own functions a gateway or the entrance."""
    _doors[function.__code__] = role  # type: ignore[attr-defined]


def library_roots() -> list[str]:
    torch_file = getattr(sys.modules.get("torch"), "__file__", None)
    return [sysconfig.get_path("stdlib"), *([os.path.dirname(torch_file)] if torch_file else [])]


@functools.lru_cache(maxsize=4096)
def author_of(file: str) -> Author:
    if file not in OwnCode(library_roots()):
        return Author.LIBRARY
    return Author.PACKAGE if re.search(r"/(site|dist)-packages/", file) else Author.USER


def role_of(code: CodeType) -> Role:
    file = code.co_filename
    if is_hotstep(file):
        # A label's wrapper is known by name, since it is copied and torch.compile rewrites it.
        is_label = code.co_qualname.startswith("label.__call__.<locals>.")
        runs_users_code = is_label or "/hotstep/timing/" in file
        return _doors.get(code, Role.GATEWAY if runs_users_code else Role.HIDDEN)
    if file == "<frozen importlib._bootstrap>" and code.co_name == "_find_and_load":
        return Role.IMPORT
    if code.co_qualname == "InteractiveShell.run_code" and "/IPython/" in file:
        return Role.ENTRANCE
    in_torch = _path_in_torch(file)
    if (role := _TORCH_ROLES.get((in_torch, code.co_qualname))) is not None:
        return role
    if in_torch == "_dynamo/backends/common.py" and code.co_name == "_wrapped_bw_compiler":
        return Role.COMPILE  # its qualified name differs between releases
    if not code.co_argcount or code.co_varnames[0] != "self":
        return Role.PLAIN
    if in_torch == "nn/modules/module.py" or _SET_UP_METHODS.fullmatch(code.co_name):
        return Role.SET_UP
    # Indexing a container runs no operator, and would only cost a node for each module.
    if in_torch == "nn/modules/container.py" and code.co_name != "forward":
        return Role.PLAIN
    return Role.METHOD


def _path_in_torch(file: str) -> str:
    torch_file = getattr(sys.modules.get("torch"), "__file__", None)
    root = torch_file.removesuffix("__init__.py") if torch_file else None
    return file[len(root) :] if root and file.startswith(root) else ""
