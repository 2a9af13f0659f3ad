"""Finds what repeats in a stack."""

from collections import Counter
from collections.abc import Sequence

_LONGEST_CYCLE = 100


def find_cycles(stack: Sequence[int]) -> tuple[list[tuple[tuple[int, ...], int]], list[int]]:
    """Each cycle with how often it comes round, and the stack with every cycle in it once.

    Short cycles are taken out first, so a long one is found even if a short one inside it goes
    round a different number of times at each turn. Those that cover most frames come first.
    """
    stack = list(stack)
    repeats: Counter[tuple[int, ...]] = Counter()
    first_seen: dict[tuple[int, ...], tuple[int, ...]] = {}
    length = 1
    while length <= min(_LONGEST_CYCLE, len(stack) // 2):
        shorter: list[int] = []
        start = 0
        while start < len(stack):
            turns = _turns(stack, start, length)
            if turns == 1:
                shorter.append(stack[start])
                start += 1
                continue
            cycle = tuple(stack[start : start + length])
            least_rotation = min(cycle[i:] + cycle[:i] for i in range(length))
            repeats[first_seen.setdefault(least_rotation, cycle)] += turns
            shorter += cycle
            start += turns * length
        stack, length = shorter, length + 1
    return sorted(repeats.items(), key=lambda item: -len(item[0]) * item[1]), stack


def _turns(stack: list[int], start: int, length: int) -> int:
    end = start + length
    while end < len(stack) and stack[end] == stack[end - length]:
        end += 1
    return max(1, (end - start) // length)
