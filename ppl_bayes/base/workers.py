"""Workers and progress bars, for the long-running calls."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from functools import cache, partial
from importlib.util import find_spec

from joblib import Parallel, delayed, effective_n_jobs, parallel_config
from rich.console import Console
from rich.progress import Progress
from threadpoolctl import ThreadpoolController


def in_threads[T, R](work: Callable[[T], R], items: Sequence[T], n_jobs: int) -> Iterator[R]:
    """Yield ``work(item)`` in the items' order, for work that shares this process's memory."""
    with parallel_config(backend="threading"):
        workers = min(effective_n_jobs(n_jobs), len(items))
    if workers <= 1:
        yield from map(work, items)
        return
    with ThreadPoolExecutor(workers) as pool:
        # A few at a time bounds the memory held by finished results, and the wait after Ctrl-C.
        for start in range(0, len(items), 8 * workers):
            yield from pool.map(work, items[start : start + 8 * workers])


def on_workers[T, R](
    work: Callable[[T], R], items: Sequence[T], n_jobs: int, *, prefer: str = "threads"
) -> Iterator[R]:
    """The same through joblib: as preferred, unless ``parallel_config`` names a backend or cluster.

    So ``work`` must be picklable, and change nothing that it is given.
    """
    if n_jobs == 1 or len(items) == 1:
        yield from map(work, items)
        return
    # Arrays stay out of the arguments, where joblib would map them read-only, or Dask pin them
    # to a worker that may die.
    calls = [delayed(partial(work, item))() for item in items]
    step = 4 * effective_n_jobs(n_jobs)
    with Parallel(n_jobs, prefer=prefer, batch_size=1, max_nbytes=None) as pool:
        for start in range(0, len(calls), step):
            yield from pool(calls[start : start + step])


def single_threaded_blas() -> AbstractContextManager[object]:
    """On many small products, BLAS's threads only spin."""
    return _thread_pools().limit(limits=1, user_api="blas")


_thread_pools = cache(ThreadpoolController)


@contextmanager
def progress(description: str, total: float, *, show: bool) -> Iterator[Callable[[float], None]]:
    """Give a function that advances a bar on standard error, drawn only where someone watches."""
    console = Console(stderr=True) if show else None
    if console is None or not (
        find_spec("ipywidgets") if console.is_jupyter else console.is_terminal
    ):
        yield lambda amount: None
        return
    with Progress(console=console, transient=True) as bar:
        task = bar.add_task(description, total=total)
        yield lambda amount: bar.advance(task, amount)
