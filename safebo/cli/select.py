"""`safebo select`: choose rows of a pool of embeddings."""

import argparse
import io
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from safebo._files import write_atomically
from safebo.cli._shared import Commands, add_json_flag, configure_jax, print_json, print_table
from safebo.errors import InputError

if TYPE_CHECKING:
    import numpy as np

    from safebo.selection import Selection

_FIGURES = (".png", ".pdf", ".svg")


def register(commands: Commands) -> None:
    summary = "choose the rows of a pool that teach most about some targets"
    parser = commands.add_parser("select", help=summary, description=f"{summary.capitalize()}.")
    add = parser.add_argument
    add("pool", type=Path, help=".npy file with one embedding per row")
    add("targets", type=Path, nargs="?", help=".npy file of target embeddings; undirected rules do without")
    add("-k", type=int, default=50, help="how many rows to choose (default: 50)")
    add("--rule", default="vtl", help="vtl (default), itl, mm-itl, ctl, or a baseline such as cosine")
    add("--noise-std", type=float, default=1.0, metavar="STD", help="a label's noise (default: 1)")
    for flag, meaning in (("--chosen", "rows chosen earlier"), ("--exclude", "rows never to choose")):
        note = f"{meaning}: a .npy file, or numbers such as 3,17,42; may be repeated"
        add(flag, action="append", default=[], metavar="ROWS", help=note)
    add("--min-gain", type=float, metavar="GAIN", help="stop before the first pick that gains less")
    add("--max-targets", type=int, metavar="N", help="use a random subset of the targets")
    add("--probabilities", type=Path, metavar="FILE", help=".npy file of the pool's class probabilities")
    add("--allow-copies", action="store_true", help="let copies of chosen rows compete")
    add("--radius", type=float, help="the radius of probcover (default: estimated)")
    add("--seed", type=int, default=0, help="fixes every random choice (default: 0)")
    add("--dtype", choices=("float64", "float32"), default="float64", help="float32 is faster on large pools")
    add("--out", type=Path, metavar="FILE", help="also save the chosen row numbers, as .npy")
    add("--plot", type=Path, metavar="FILE", help="also draw the gain of each pick, as .png, .pdf or .svg")
    add("--no-progress", action="store_true", help="hide the progress bar")
    add_json_flag(parser)
    parser.set_defaults(run=run)


def _read_rows(flag: str, sources: list[str], count: int) -> "np.ndarray":
    import numpy as np

    from safebo.selection import load
    from safebo.selection.batch import as_indices

    parts = [np.empty(0, dtype=int)]
    for source in sources:
        try:
            rows = np.array([int(number) for number in source.replace(",", " ").split()])
        except ValueError:
            rows = load(source)
        parts.append(as_indices(flag, rows, count))
    return np.concatenate(parts)


def _check_outputs(options: argparse.Namespace) -> None:
    """Before the work, which may be long."""
    inputs = [options.pool, options.targets, options.probabilities, *options.chosen, *options.exclude]
    for flag, path, suffixes in (("--out", options.out, (".npy",)), ("--plot", options.plot, _FIGURES)):
        if path is None:
            continue
        if path.suffix not in suffixes:
            raise InputError(f"{flag} {path} must end in {' or '.join(suffixes)}.")
        if not path.parent.is_dir():
            raise InputError(f"The folder of {flag} {path} does not exist. Create it first.")
        if any(Path(source).resolve() == path.resolve() for source in inputs if source):
            raise InputError(f"{flag} {path} would overwrite an input. Give another name.")


def run(options: argparse.Namespace) -> None:
    configure_jax()
    from safebo.selection import load, select
    from safebo.selection.rows import as_matrix

    _check_outputs(options)
    pool = as_matrix("pool", load(options.pool))
    selection = select(
        pool,
        options.targets and load(options.targets),
        options.k,
        options.rule,
        options.noise_std,
        chosen=_read_rows("--chosen", options.chosen, len(pool)),
        exclude=_read_rows("--exclude", options.exclude, len(pool)),
        min_gain=options.min_gain,
        max_targets=options.max_targets,
        probabilities=options.probabilities and load(options.probabilities),
        allow_copies=options.allow_copies,
        radius=options.radius,
        seed=options.seed,
        dtype=options.dtype,
        progress=not options.no_progress and sys.stderr.isatty(),
    )
    try:
        _print(options, selection)
    finally:  # Neither a closed pipe nor a full disk may cost both copies of the picks.
        _save(options, selection)


def _print(options: argparse.Namespace, selection: "Selection") -> None:
    if options.json:
        print_json({"rule": options.rule, "indices": selection.indices, "gains": selection.gains})
    else:
        picks = enumerate(zip(selection.indices, selection.gains, strict=True), start=1)
        print_table(("pick", "row", "gain"), [(pick, row, f"{gain:.6g}") for pick, (row, gain) in picks])
    if len(selection) < options.k:
        print(f"Stopped after {len(selection)} picks: the next gains less than --min-gain.", file=sys.stderr)


def _save(options: argparse.Namespace, selection: "Selection") -> None:
    import numpy as np

    if options.out:
        buffer = io.BytesIO()
        np.save(buffer, selection.indices)
        write_atomically(options.out, buffer.getvalue())
    if options.plot:
        from safebo.plotting.selection import plot_gains
        from safebo.plotting.style import save_figure

        save_figure(plot_gains({options.rule: selection}), options.plot)
