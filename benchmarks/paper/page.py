"""The results page, assembled from one published record per part, so that a part can be rerun alone."""

import dataclasses
import json
import re
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

from benchmarks.paper.claims import Claim
from benchmarks.paper.lab import markdown_table
from safebo._files import write_atomically

_README_COUNT = re.compile(r"\d+ of \d+(?= claims from the papers)")


@dataclasses.dataclass(frozen=True)
class Record:
    """Everything that the page shows of one part. `cpu_seconds` is None for a part not timed on its own."""

    machine: str
    cpu_seconds: float | None
    quick: bool
    claims: list[Claim]
    lines: list[str]
    figures: list[str]


def _path(destination: Path, name: str) -> Path:
    return destination / "records" / f"{name}.json"


def _read(destination: Path, name: str) -> Record | None:
    if not _path(destination, name).exists():
        return None
    fields = json.loads(_path(destination, name).read_text(encoding="utf-8"))
    return Record(**{**fields, "claims": [Claim(*claim) for claim in fields["claims"]]})


def publish(name: str, record: Record, source: Path, destination: Path) -> None:
    """Replace one part's record and figures. `source` is the folder that holds the new figures."""
    figures = destination / "figures"
    for folder in (figures, _path(destination, name).parent):
        folder.mkdir(parents=True, exist_ok=True)
    if earlier := _read(destination, name):
        for figure in set(earlier.figures) - set(record.figures):
            (figures / figure).unlink(missing_ok=True)
    for figure in record.figures:
        shutil.copyfile(source / figure, figures / figure)
    text = json.dumps(dataclasses.asdict(record), ensure_ascii=False, indent=1)
    write_atomically(_path(destination, name), f"{text}\n".encode())


def claims_table(claims: list[Claim]) -> str:
    return markdown_table(
        ["experiment", "claim", "measured", "holds"],
        [[*claim[:3], "yes" if claim.holds else "**no**"] for claim in claims],
    )


def _records(names: Iterable[str], destination: Path) -> dict[str, Record]:
    return {name: record for name in names if (record := _read(destination, name))}


def _papers_claims(records: Mapping[str, Record]) -> list[Claim]:
    return [claim for record in records.values() for claim in record.claims if not claim.own]


def _count(claims: list[Claim]) -> str:
    return f"{sum(claim.holds for claim in claims)} of {len(claims)}"


def with_present_count(readme: str, names: Iterable[str], destination: Path) -> str:
    """The README's text, with its count of the papers' claims taken from the records."""
    return _README_COUNT.sub(_count(_papers_claims(_records(names, destination))), readme)


def _provenance(name: str, record: Record) -> str:
    if record.quick:
        return "Quick mode: too few seeds and rounds to mean anything."
    time = "" if record.cpu_seconds is None else f", in {record.cpu_seconds / 60:.1f} minutes of CPU time"
    return f"Made by `--parts {name}`{time} ({record.machine})."


def render(parts: Mapping[str, tuple[str, str]], destination: Path) -> str:
    """The page for the records in `destination`. `parts` gives each one's heading and introduction."""
    records = _records(parts, destination)
    papers = _papers_claims(records)
    own = [claim for record in records.values() for claim in record.claims if claim.own]
    sections = [
        "# Results",
        "`make paper` runs all of this and writes this page. "
        "`python -m benchmarks.paper --parts NAME --publish docs` reruns one section, with its figures and "
        "claims, and keeps the others. Times include compilation.",
        "## Claims",
        f"{_count(papers)} claims from the papers reproduce, and {_count(own)} of this project's own hold. "
        "A paper's claim counts once for each task or scenario that has a row here. Where rules are compared "
        "on the synthetic tasks and on MNIST, a lead counts only if it exceeds two standard errors of the "
        "seeds' paired differences.",
        "### Claims that do not reproduce",
        claims_table([claim for claim in papers if not claim.holds]),
        "### Claims that reproduce",
        claims_table([claim for claim in papers if claim.holds]),
        "### This project's own claims",
        claims_table(own),
    ]
    for name, record in records.items():
        heading, introduction = parts[name]
        sections += [f"## {heading}", introduction, "\n".join(record.lines)]
        sections += [f"![{Path(figure).stem}](figures/{figure})" for figure in record.figures]
        sections.append(_provenance(name, record))
    return "\n\n".join(sections) + "\n"
