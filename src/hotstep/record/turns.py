"""Decides which optimizer ends a step when several take turns."""

from enum import Enum

_PATIENCE = 32  # steps of the others, after which the last optimizer is taken to have retired


class Turn(Enum):
    ENDS = 1
    ENDS_AS_NEWCOMER = 2  # it may follow the others in turns, or replace them
    CONTINUES = 3
    REVEALS_TURNS = 4  # continues, and shows that the newcomer only joined the others
    ENDS_ALONE = 5  # as did those that continued since the last end


class Turns:
    """The optimizer that stepped for the first time most recently is the last in a round."""

    def __init__(self) -> None:
        self._known: dict[int, None] = {}
        self._last: int | None = None
        self._waited = 0
        self.undecided = False  # whether a newcomer takes turns with the others

    def turn_of(self, optimizer: object) -> Turn:
        identity = id(optimizer)
        if identity == self._last:
            self._waited = 0
            return Turn.ENDS
        if identity not in self._known:
            self._known = dict.fromkeys([*list(self._known)[-_PATIENCE:], identity])
            self.undecided, self._last, self._waited = self._last is not None, identity, 0
            return Turn.ENDS_AS_NEWCOMER if self.undecided else Turn.ENDS
        self._waited += 1
        if self._waited > _PATIENCE:
            self._last, self._waited = identity, 0
            return Turn.ENDS_ALONE
        revealed, self.undecided = self.undecided, False
        return Turn.REVEALS_TURNS if revealed else Turn.CONTINUES
