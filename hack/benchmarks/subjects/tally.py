"""Prints the time and the CPU time when the counts named by the arguments are reached."""

import itertools
import sys
import time

_MARKS, _COUNTS = set(map(int, sys.argv[1:])), itertools.count(1)


def count() -> None:
    if (reached := next(_COUNTS)) in _MARKS:
        print(f"reached {reached}:", time.time(), time.process_time(), flush=True)
