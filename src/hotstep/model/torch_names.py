"""The one table of torch's private names: its files, functions, operators and labels.

Nothing else spells such a name, so a new release of torch is met here. Files are given by how their
paths end. This module imports nothing, since it is loaded inside the program.
"""

# Autograd

BACKWARD_PREFIX = "autograd::engine::evaluate_function: "

# Optimizers and loaders

# Modules

# Operators

# Devices

# Parts of the names of runtime calls in which the host waits for the device.
WAITING_RUNTIME_CALLS = ("Synchronize", "Memcpy")

# Collectives

# torch.compile and TorchScript
