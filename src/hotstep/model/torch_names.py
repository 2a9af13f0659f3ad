"""The one table of torch's private names: its files, functions, operators and labels.

Nothing else spells such a name, so a new release of torch is met here. Files are given by how their
paths end. This module imports nothing, since it is loaded inside the program.
"""

# Autograd

BACKWARD_PREFIX = "autograd::engine::evaluate_function: "

# Optimizers and loaders

# Modules

# How torch.profiler names a module's call in a stack, and the functions that it enters first.
STACK_MODULE_PREFIX = "nn.Module: "
MODULE_ENTRY_FUNCTIONS = ("forward", "_call_impl", "_wrapped_call_impl")

# Operators

ATEN_NAMESPACE = "aten::"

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

# torch.compile and TorchScript
