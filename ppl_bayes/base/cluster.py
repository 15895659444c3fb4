"""Sends joblib's work to a Dask cluster that is already running."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib.metadata import version


@contextmanager
def use_cluster(address: str | None) -> Iterator[None]:
    """Inside a ``with`` block, run chains, enumeration and other joblib work on a Dask cluster.

    Parameters
    ----------
    address : str or None
        Of its scheduler. None changes nothing. The scheduler and the workers need this same
        version of the package, with its ``dask`` extra.
    """
    if address is None:
        yield
        return
    from joblib import parallel_config

    try:
        from distributed import Client
    except ImportError:
        raise ValueError(
            "A cluster needs Dask. Install ppl-bayes with its extra, [dask]."
        ) from None
    try:
        client = Client(address, timeout=10)
    except (ValueError, OSError) as error:
        raise OSError(f"No Dask scheduler answers at {address!r}: {error}") from None
    with client, parallel_config(backend="dask"):
        ask = partial(version, "ppl-bayes")
        try:
            found = {client.run_on_scheduler(ask), *client.run(ask).values()}
        except ImportError:
            found = set()
        if found != {ask()}:  # joblib would wait for ever on a task that cannot be unpickled
            raise ValueError(f"The cluster's scheduler and workers all need ppl-bayes {ask()}.")
        yield
