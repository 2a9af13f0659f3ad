"""The one table of torch's private names: its files, functions, operators and labels.

Nothing else spells such a name, so a new release of torch is met here. Files are given by how their
paths end. This module imports nothing, since it is loaded inside the program.
"""

# Autograd

BACKWARD_PREFIX = "autograd::engine::evaluate_function: "
RUN_BACKWARD = "run_backward"  # in the name of the built-in that enters the engine
ACCUMULATE_GRAD = "::AccumulateGrad"
COPY_SLICES = "::CopySlices"
# Patterns. The first is of a node's name; the second, of what sets that apart from its operator's.
NODE_NAME = r".*Backward\d*|torch::autograd::(AccumulateGrad|CopySlices|CppNode.*)"
NODE_AFFIXES = r"^.*::|Backward\d*$|_"

# torch.profiler

PROFILER_STEP = "ProfilerStep#"
ANY_PROFILER_STEP = "ProfilerStep*"  # as in torch's own tables
TRACED_GC = "Python GC"
LABEL_ENTRY = ("profiler.py", "__enter__")

# Optimizers and loaders

OPTIMIZER_STEP = "Optimizer.step#"
OPTIMIZER_ZERO_GRAD = "Optimizer.zero_grad#"
LOADER_NEXT = "enumerate(DataLoader)#"

# Modules

# How torch.profiler names a module's call in a stack, and the functions that it enters first.
STACK_MODULE_PREFIX = "nn.Module: "
MODULE_ENTRY_FUNCTIONS = ("forward", "_call_impl", "_wrapped_call_impl")

# Operators

ATEN_NAMESPACE = "aten::"
TENSOR_BASE = "torch._C.TensorBase"

# Devices

# Parts of the names of runtime calls in which the host waits for the device.
WAITING_RUNTIME_CALLS = ("Synchronize", "Memcpy")

# Rows that CUPTI adds to torch's table for its own waits. They are numbered as launches are, so
# torch gives them the device time of whichever operator has the same number.
OVERHEAD_ROWS = (
    *("Unrecognized", "Command Buffer Full", "Activity Buffer Request", "Lazy Function Loading"),
    *("Runtime Triggered Module Loading", "Driver Compiler", "Buffer Flush"),
)
# Other rows to which that can happen, as a pattern. A user's label could have such a name too.
RUNTIME_ROWS = r"(?:cuda|cu|hip)[A-Z]\w+|Unknown|Instrumentation|Resource"
# How the names start of ranges that Kineto repeats on the device's timeline.
RANGES_ON_DEVICE = (
    *("ProfilerStep", "Optimizer.", "DistributedDataParallel.", "nccl:", "FSDP::", "[pl]"),
)
MEMCPY_PREFIX, MEMSET_PREFIX = "Memcpy", "Memset"
TRITON_KERNEL_PREFIX = "triton_"

# Collectives

COMMUNICATION_KERNEL = "(?i)[nr]ccl"  # a pattern
GLOO_LABEL, NCCL_LABEL = "gloo:", "nccl:"
COLLECTIVE_OPERATORS = ("c10d::", "_c10d_functional::", "c10d_functional::", "record_param_comms")
COLLECTIVE_FILES = ("distributed/distributed_c10d.py", "distributed/_functional_collectives.py")
DDP_FILE = "nn/parallel/distributed.py"
# Patterns of the built-ins and functions in which a rank waits for the others.
WORK_WAIT = r"<.*(_distributed_c10d\b|\bwait\b.*(pybind11|PyCapsule)|method wait>).*"
DDP_WAIT = r"broadcast_coalesced|_rebuild_buckets|_sync_module|_verify_param"

# torch.compile and TorchScript

CONVERT_FRAME_FILE = "torch/_dynamo/convert_frame.py"
COMPILING_LABELS = ("(dynamo_timed)", "compile_inner")  # parts of their names
SCRIPTED_BACKWARD = "DifferentiableGraphBackward"
