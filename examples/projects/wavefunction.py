"""QuCumber learns a complex wavefunction of two qubits from measurements in five bases."""

import numpy as np
import qucumber
from counters import Counters
from qucumber.callbacks import LambdaCallback
from qucumber.nn_states import ComplexWaveFunction

BATCH = 50

qucumber.set_random_seed(0, cpu=True, gpu=False)
random = np.random.default_rng(0)
bases = np.array([list(pair) for pair in ("ZZ", "XZ", "ZX", "YZ", "ZY")])[np.arange(500) % 5]
measurements = random.integers(2, size=(500, 2)).astype(float)

counters = Counters()
state = ComplexWaveFunction(num_visible=2, num_hidden=2, gpu=False)
state.fit(
    measurements,
    epochs=20,
    pos_batch_size=BATCH,
    k=10,
    lr=0.1,
    input_bases=bases,
    callbacks=[
        LambdaCallback(on_batch_end=lambda _state, _epoch, _batch: counters.count_step(BATCH))
    ],
)
counters.print(state.rbm_am.weights.tolist())
