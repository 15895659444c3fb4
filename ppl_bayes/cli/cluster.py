"""``--scheduler``: sends joblib's work to a Dask cluster that is already running."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def using_cluster(address: str | None) -> Iterator[None]:
    if address is None:
        yield
        return
    from joblib import parallel_config

    try:
        from distributed import Client
    except ImportError:
        raise ValueError("--scheduler needs Dask: pip install 'ppl-bayes[dask]'") from None
    with Client(address, timeout=10), parallel_config(backend="dask"):
        yield
