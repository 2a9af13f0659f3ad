"""Which steps are recorded."""

import random

from hotstep.record.options import Options

_LONGEST_SHUFFLE = 1000


class Schedule:
    """One step in each block of `every`.

    The place within the block goes through every offset in shuffled order, so it cannot fall in
    step with periodic work. The seed is fixed, so that all ranks record the same steps.
    """

    def __init__(self, options: Options) -> None:
        self._options = options
        self._block = self._offset = 0

    def records(self, step: int) -> bool:
        options = self._options
        beyond = options.beyond_step
        if step < options.first_step or (beyond is not None and step >= beyond):
            return False
        block, offset = divmod(step - options.first_step, options.every)
        if block != self._block:
            self._block, self._offset = block, self._offset_in(block)
        return offset == self._offset

    def _offset_in(self, block: int) -> int:
        every = self._options.every
        if block == 0 or every == 1:
            return 0  # the hooks are on from the start anyway
        if every > _LONGEST_SHUFFLE:
            return random.Random(block).randrange(every)
        cycle, place = divmod(block - 1, every)
        return random.Random(cycle).sample(range(every), every)[place]
