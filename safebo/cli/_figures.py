"""Drawing a sweep's figures while it still runs. Drawing takes one core, so later the rest would idle."""

from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    from safebo.experiments import Results
    from safebo.experiments.progress import Progress


class Figures:
    """Draws each rule's sets as soon as the run that they show is finished, and the rest at the end."""

    def __init__(self, folder: Path, progress: "Progress") -> None:
        self._folder, self._progress = folder, progress
        self._thread = ThreadPoolExecutor(1, "safebo-figures")  # One, since matplotlib is not thread-safe.
        self._drawn: dict[str, tuple[int, Future[Path]]] = {}
        progress.listeners.append(self._draw_ahead)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)

    def _draw_ahead(self, finished: "Results") -> None:
        for rule in finished.rules:
            if (seed := finished._first_pictured(rule)) is not None:
                self._drawn[rule] = seed, self._thread.submit(self._draw_sets, finished, rule)

    def _draw_sets(self, finished: "Results", rule: str) -> Path:
        with self._progress.doing("drawing", "figures"):
            from safebo.plotting.report import save_sets

            return save_sets(finished, rule, self._folder)

    def finish(self) -> list[Path]:
        """Write what is missing, for the whole folder, and return the paths of all figures."""
        from safebo.experiments import load_results

        with self._progress.doing("drawing", "figures"):
            results = load_results(self._folder)
            paths = {rule: (seed, drawing.result()) for rule, (seed, drawing) in self._drawn.items()}
            from safebo.plotting.report import save_other_figures

            # A folder that was extended may hold an earlier seed, which is then the one to show.
            written = [path for rule, (seed, path) in paths.items() if seed == results._first_pictured(rule)]
            return save_other_figures(results, self._folder, written)
