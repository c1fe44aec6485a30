"""What training needs around the methods: room, checked settings, and threads for its draws and traits."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from functools import lru_cache

import numpy as np
from threadpoolctl import threadpool_limits

from hidemk_cli import limits
from hidemk_cli.config import General, TrainSettings, TraitInputs
from hidemk_cli.errors import LimitError, UsageError
from hidemk_cli.knockoffs.groups import imputation_quality
from hidemk_cli.knockoffs.store import Knockoffs
from hidemk_cli.models.columns import Columns
from hidemk_cli.models.posterior.crowding import Crowds, find_crowds
from hidemk_cli.runtime import CACHE_BYTES, in_parallel, log, thread_count

BASE_MEMORY, MOST_CACHED = 700 << 20, 1800 << 20
_ROWS_HELD = 3000  # unpacked, in the scan for pairs or the lasso's working set


def memory_needed(samples: int, variants: int, copies: int, settings: TrainSettings, workers: int = 1) -> float:
    """In bytes."""
    columns, everything = variants * (copies + 1), settings.for_comparison or not settings.screen
    seen = variants if everything else min(variants, settings.screen * settings.kernel_size)
    network = seen * (copies + 1) * samples if settings.method == "hidemk" else 0
    caches = 3 * min(CACHE_BYTES, columns * samples / 4)
    each = caches + 300 * columns + max(network, min(columns, _ROWS_HELD) * samples) + 400 * samples
    return BASE_MEMORY + workers * each


@contextmanager
def compute_threads(threads: int) -> Iterator[None]:
    """For torch. NumPy's own pool would only spin against the others."""
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        with threadpool_limits({"libscipy_openblas": 1, "libopenblas": 1}), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Attempting to run cuBLAS")  # in a new thread, which torch then sets up
            yield
    except torch.OutOfMemoryError:
        raise LimitError("the GPU ran out of memory; use --device cpu, or fewer --threads or --members") from None
    finally:
        torch.set_num_threads(before)


class Crew:
    """Runs tasks side by side, as many as the threads and the memory allow. Refuses work for which one has no room."""

    def __init__(self, knockoffs: Knockoffs, settings: TrainSettings, general: General) -> None:
        self.knockoffs, self.general, self.threads = knockoffs, general, thread_count(general.threads)
        samples, variants = knockoffs.sample_count, len(knockoffs.variants)
        needed = memory_needed(samples, variants, knockoffs.copies, settings)
        limits.require_memory(needed, f"training on {samples:,} samples x {variants:,} variants")
        self._each = needed - BASE_MEMORY
        self._draw_bytes = samples * variants * (knockoffs.copies + 1) * knockoffs.sampler.bytes_per_value
        affordable = (0.7 * limits.memory_limit() - BASE_MEMORY) // self._each
        network_alone = settings.method == "hidemk" and settings.for_comparison  # which uses every thread itself
        self.workers = 1 if network_alone else int(np.clip(affordable, 1, self.threads))

    def run[Result](
        self, work: Callable[[Columns, int], Result], tasks: Sequence[tuple[int | None, int]]
    ) -> Iterator[Result]:
        """Tasks are a draw, or None for the originals alone, and a trait. Those in a row share their draw's columns."""
        workers = max(1, min(self.workers, len(tasks)))
        threads = self.threads // workers

        # Reading a draw again in every pass takes a fifth of the time, so spare memory holds it.
        spare = (0.7 * limits.memory_limit() - BASE_MEMORY) / workers - self._each
        room = int(np.clip(CACHE_BYTES + spare / 2, CACHE_BYTES, MOST_CACHED))
        if self._draw_bytes > 2 * room:  # too little of it would be held to matter
            room = CACHE_BYTES

        @lru_cache(maxsize=1)
        def columns(draw: int | None) -> Columns:
            return Columns(
                self.knockoffs,
                draw=draw,
                seed=self.general.seed,
                threads=threads,
                device=self.general.device,
                room=room,
            )

        with compute_threads(threads):
            given = ((columns(draw), trait) for draw, trait in tasks)
            yield from in_parallel(lambda task: work(*task), given, workers)


def check_settings(settings: TrainSettings) -> None:
    if settings.for_comparison:
        name = "the marginal method" if settings.method == "marginal" else f"the {settings.recipe} recipe"
        log.warning("%s is for comparison: its FDR can exceed the target", name)
    elif settings.method != "hidemk" and settings.recipe != "default":
        log.info("--method %s has no recipe, so `%s` is not used", settings.method, settings.recipe)
    if not settings.l1:
        raise UsageError("l1: expected at least one weight")


def check_questions(settings: TrainSettings, inputs: TraitInputs) -> None:
    if inputs.interact and (settings.method != "hidemk" or settings.for_comparison):
        raise UsageError("--interact needs the default method and recipe")
    if inputs.event and settings.method == "hidemk" and settings.for_comparison:
        raise UsageError("--event cannot be used with the published recipes")


def settings_record(settings: TrainSettings) -> dict[str, object]:
    """Contents, never paths, so that inputs may move."""
    return asdict(settings) | ({} if settings.families in ("auto", "none") else {"families": "file"})


def crowds_of(knockoffs: Knockoffs, draws: list[np.ndarray], settings: TrainSettings, binary: bool) -> Crowds | None:
    """From each draw's scores. Groups that the user has chosen are left as they are."""
    if (
        settings.method != "hidemk"
        or settings.for_comparison
        or not settings.merge_crowds
        or knockoffs.plan["grouping"] != "ld"
    ):
        return None
    return find_crowds(
        draws,
        knockoffs.groups,
        knockoffs.variants["CONTIG"].rle_id().to_numpy(),
        binary,
        imputation_quality(knockoffs.variants),
    )
