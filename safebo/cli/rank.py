"""`safebo rank`: compare active ranking methods on known rates, or rank a table by its features."""

import argparse
import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

from safebo._files import write_atomically
from safebo.cli._rank_folder import Folder
from safebo.cli._shared import Commands, add_json_flag, configure_jax, print_json, print_table
from safebo.errors import InputError

if TYPE_CHECKING:
    from safebo.bandit import Runs

_FILES = ("summary.csv", "regret.png", "roc.png", "labels.png")
_METHODS = "certified,active-rank,passive,naive,active-classification"
_FOR_RATES, _FOR_A_TABLE = ("weights", "epsilon", "delta"), ("features", "ask", "sheet")


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "rank",
        help="compare active ranking methods, or rank a table",
        description="Simulate active ranking methods on known rates, and plot their regret, ROC curves and "
        "labels. Or, with --label, rank a table's rows by their features.",
    )
    add = parser.add_argument
    add(
        "scenario",
        nargs="?",
        default="1",
        help="1 to 5; or steps, quartic, random, swapped, needle; or your own rates, as in 0.1,0.3,0.6; or a "
        "table (default: 1)",
    )
    add(
        "--methods",
        help=f"comma-separated (default: {_METHODS}); there are also active-rank-aggressive and "
        "active-rank-proof. For a table: features,random",
    )
    add("--seeds", type=int, default=20, metavar="N", help="runs of each method (default: %(default)s)")
    add("--budget", type=float, metavar="N", help="the most labels in a run (default: 1e9; for a table, 100)")
    add("--out", type=Path, metavar="DIR", help="where to write (default: results/rank-SCENARIO)")
    add_json_flag(parser)
    add = parser.add_argument_group("for rates").add_argument
    add("--weights", help="each cell's share of the population, comma-separated (default: equal)")
    add("--epsilon", type=float, help="the regret to reach (default: 0.05)")
    add("--delta", type=float, help="the accepted chance of failure (default: 0.01)")
    add = parser.add_argument_group("for a table (CSV or workbook)").add_argument
    add("--label", metavar="COLUMN", help="the column of labels: 1 or 0, and blank where unknown")
    add("--features", metavar="A,B", help="the columns to rank by (default: all other columns of numbers)")
    add("--ask", type=int, metavar="N", help="name N rows to label next, in place of comparing methods")
    add("--sheet", help="which sheet of a workbook")
    parser.set_defaults(run=run)


def _numbers(name: str, text: str) -> list[float]:
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        raise InputError(
            f"Cannot read the {name} {text!r}. Give numbers with commas between: 0.1,0.3."
        ) from None


def _write(out: Path, settings: dict[str, Any], runs: "dict[str, Runs]") -> None:
    from safebo.plotting.ranking import plot_labels, plot_regret, plot_roc
    from safebo.plotting.style import save_figure

    rates = settings["rates"]
    lines = ["method,seed,labels,rounds,regret,certificate,status"]
    for name, run in runs.items():
        rows = zip(run.labels, run.rounds, run.regret, run.certificate, run.status, strict=True)
        lines += [",".join(map(str, (name, seed, *row))) for seed, row in enumerate(rows)]
    write_atomically(out / "summary.csv", "\n".join([*lines, ""]).encode())
    save_figure(plot_regret(runs, settings["epsilon"]), out / "regret.png")
    save_figure(plot_labels(runs, rates), out / "labels.png")
    if set(rates) in ({0}, {1}):
        (out / "roc.png").unlink(missing_ok=True)
    else:
        save_figure(plot_roc(runs, rates, settings["weights"]), out / "roc.png")


def _summary(run: "Runs", epsilon: float) -> dict[str, Any]:
    return {
        "labels": run.labels.mean(),
        "regret": run.regret.mean(),
        "certificate": run.certificate.mean(),
        "failures": (run.regret > epsilon).sum(),
        "finished": (run.status == "finished").sum(),
    }


def _notes(settings: dict[str, Any], summaries: dict[str, dict[str, Any]]) -> list[str]:
    rates, budget = settings["rates"], settings["budget"]
    if set(rates) in ({0}, {1}):
        return [f"Every rate is {rates[0]:g}: with one class there is no ROC curve and nothing to certify."]
    unfinished = [name for name, summary in summaries.items() if summary["finished"] < settings["seeds"]]
    return [f"Stopped by the budget of {budget:,} labels: {', '.join(unfinished)}."] if unfinished else []


def run(options: argparse.Namespace) -> None:
    is_table = options.label is not None
    for flag in _FOR_RATES if is_table else _FOR_A_TABLE:
        if getattr(options, flag) is not None:
            remedy = "Leave it out for a table" if is_table else "Give a table, and its --label COLUMN"
            raise InputError(f"--{flag} does not apply here. {remedy}.")
    if is_table:
        from safebo.cli import _rank_table

        _rank_table.run(options)
    elif Path(options.scenario).suffix[1:].isalpha():
        raise InputError(f"Name the column of {options.scenario} that holds the labels, with --label COLUMN.")
    else:
        defaults = {"methods": _METHODS, "epsilon": 0.05, "delta": 0.01, "budget": 1e9}
        unset = {name: value for name, value in defaults.items() if getattr(options, name) is None}
        _compare_on_rates(argparse.Namespace(**vars(options) | unset))


def _compare_on_rates(options: argparse.Namespace) -> None:
    configure_jax()
    from tqdm import tqdm

    from safebo._checks import check_count
    from safebo.bandit import init, simulate
    from safebo.bandit.inputs import as_labels, as_rates, require_room
    from safebo.bandit.methods import named_method
    from safebo.envs.ranking import scenario

    own = "," in options.scenario
    rates = as_rates("rates", _numbers("rates", options.scenario) if own else scenario(options.scenario))
    weights = None if options.weights is None else _numbers("weights", options.weights)
    methods = {name: named_method(name) for name in map(str.strip, options.methods.split(","))}
    budget = as_labels("--budget", options.budget)
    check_count("--seeds", options.seeds)
    require_room(len(rates), options.seeds)
    init(len(rates), options.epsilon, options.delta, weights=weights)  # Refuse before making the folder.
    out = options.out or Path("results") / f"rank-{'custom' if own else options.scenario}"
    folder = Folder(out, "safebo.rank", _FILES)
    folder.prepare()

    steps = range(math.ceil(4 * math.log10(budget / len(rates))))  # Four to a decade.
    checkpoints = [int(len(rates) * 10 ** (step / 4)) for step in steps]
    shared = {"epsilon": options.epsilon, "delta": options.delta, "weights": weights, "budget": budget}
    shared |= {"seeds": options.seeds, "checkpoints": checkpoints}
    progress = tqdm(methods.items(), unit="method", leave=False, disable=None)
    runs = {name: simulate(rates, method, **shared) for name, method in progress}
    settings = {"scenario": options.scenario, "rates": rates.tolist(), **shared}
    folder.write_settings(settings)
    _write(out, settings, runs)

    summaries = {name: _summary(run, options.epsilon) for name, run in runs.items()}
    notes = _notes(settings, summaries)
    if options.json:
        print_json({**settings, "methods": summaries, "notes": notes, "out": str(out)})
        return
    rows = [
        [name, f"{labels:,.0f}", f"{regret:.4f}", f"{bound:.4f}", *(f"{n}/{options.seeds}" for n in tallies)]
        for name, (labels, regret, bound, *tallies) in ((name, s.values()) for name, s in summaries.items())
    ]
    print_table(["method", "mean labels", "mean regret", "mean certificate", "regret > ε", "finished"], rows)
    print(*notes, f"Figures and summary.csv are in {out}.", sep="\n")
