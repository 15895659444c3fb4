import os

SEED = int(os.environ.get("SEED", "1"))


def trials(quick, deep):
    """How many random cases a sweep tries: a few, or with DEEP=1 the many that it names."""
    return range(deep if os.environ.get("DEEP") else quick)
