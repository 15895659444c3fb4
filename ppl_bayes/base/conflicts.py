"""Finds a few observations that cannot all be true."""

from collections.abc import Callable


def smallest_conflict(count: int, is_possible: Callable[[list[int]], bool], most: int) -> list[int]:
    """Of ``count`` observations that are impossible together, some of which none can be spared."""
    found: list[int] = []
    end = count
    while end and len(found) < most and is_possible(found):
        # The shortest impossible run of observations ends in one that the conflict needs.
        start = 0
        while end - start > 1:
            middle = (start + end) // 2
            if is_possible(found + list(range(middle))):
                start = middle
            else:
                end = middle
        end -= 1
        found.append(end)
    return sorted(found)
