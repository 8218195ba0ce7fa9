"""The results page, assembled from one published record per part, so that a part can be rerun alone."""

import dataclasses
import json
import re
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

from benchmarks.paper.claims import Check, Claim, Verdict
from benchmarks.paper.lab import markdown_table
from safebo._files import write_atomically

_COUNTS = "{} claims from the papers: {} hold, {} inconclusive, {} other protocol, {} contradicted"
_README_COUNT = re.compile(r"\d+ claims from the papers: .*? contradicted")
_MEANINGS = {
    Verdict.HOLDS: "It is true here, by more than two standard errors where it is about a mean over seeds",
    Verdict.INCONCLUSIVE: "These seeds are too few to tell",
    Verdict.OTHER_PROTOCOL: "It is false here, but our experiment only stands in for the paper's: it has "
    "other data, or settings that we had to choose",
    Verdict.CONTRADICTED: "It is false here, in the paper's own experiment, by the same standard",
}
_HOW_TO_READ = (
    "The claims are in our words. Places are sections (§), appendices (a letter) and figures of Hübotter et "
    "al., *Transductive Active Learning: Theory and Applications*, and in the rows on ranking, of Cheshire "
    "et al., *Active Bipartite Ranking*. Rules are compared seed by seed, on seeds from 2000 on, whose "
    "number was fixed beforehand. Where a paper says *on a par*, *hardly* or *nearly*, the margin in "
    "brackets is ours. A claim that holds on a stand-in counts as holding, so the counts lean towards the "
    "papers."
)


@dataclasses.dataclass(frozen=True)
class Record:
    """Everything that the page shows of one part. `cpu_seconds` is None for a part not timed on its own."""

    machine: str
    cpu_seconds: float | None
    quick: bool
    claims: list[Claim]
    checks: list[Check]
    lines: list[str]
    figures: list[str]


def _path(destination: Path, name: str) -> Path:
    return destination / "records" / f"{name}.json"


def _read(destination: Path, name: str) -> Record | None:
    if not _path(destination, name).exists():
        return None
    fields = json.loads(_path(destination, name).read_text(encoding="utf-8"))
    claims = [Claim(*claim)._replace(verdict=Verdict(claim[-1])) for claim in fields["claims"]]
    return Record(**{**fields, "claims": claims, "checks": [Check(*check) for check in fields["checks"]]})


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
    return markdown_table(["place", "experiment", "claim", "measured", "verdict"], claims)


def checks_table(checks: list[Check]) -> str:
    rows = [[*check[:3], "yes" if check.holds else "**no**"] for check in checks]
    return markdown_table(["experiment", "target", "measured", "met"], rows)


def _records(names: Iterable[str], destination: Path) -> dict[str, Record]:
    return {name: record for name in names if (record := _read(destination, name))}


def _by_verdict(records: Mapping[str, Record]) -> dict[Verdict, list[Claim]]:
    claims = [claim for record in records.values() for claim in record.claims]
    return {verdict: [claim for claim in claims if claim.verdict == verdict] for verdict in Verdict}


def with_present_count(readme: str, names: Iterable[str], destination: Path) -> str:
    """The README's text, with its counts of the verdicts taken from the records."""
    counts = [len(claims) for claims in _by_verdict(_records(names, destination)).values()]
    return _README_COUNT.sub(_COUNTS.format(sum(counts), *counts), readme)


def _provenance(name: str, record: Record) -> str:
    if record.quick:
        return "Quick mode: too few seeds and rounds to mean anything."
    time = "" if record.cpu_seconds is None else f", in {record.cpu_seconds / 60:.1f} minutes of CPU time"
    return f"Made by `--parts {name}`{time} ({record.machine})."


def render(parts: Mapping[str, tuple[str, str]], destination: Path) -> str:
    """The page for the records in `destination`. `parts` gives each one's heading and introduction."""
    records = _records(parts, destination)
    verdicts = _by_verdict(records)
    checks = [check for record in records.values() for check in record.checks]
    counts = [[verdict, len(claims), _MEANINGS[verdict]] for verdict, claims in verdicts.items()]
    sections = [
        "# Results",
        "`make paper` runs all of this and writes this page. "
        "`python -m benchmarks.paper --parts NAME --publish docs` reruns one section, with its figures and "
        "claims, and keeps the others. Times include compilation.",
        "## Claims",
        markdown_table(["verdict", "claims", "meaning"], counts),
        _HOW_TO_READ,
    ]
    for verdict, claims in verdicts.items():
        sections += [f"### {verdict.capitalize()}", claims_table(claims) if claims else "None."]
    sections += [
        "## This project's own targets",
        f"{sum(check.holds for check in checks)} of {len(checks)} are met.",
        checks_table(checks),
    ]
    for name, record in records.items():
        heading, introduction = parts[name]
        sections += [f"## {heading}", introduction, "\n".join(record.lines)]
        sections += [f"![{Path(figure).stem}](figures/{figure})" for figure in record.figures]
        sections.append(_provenance(name, record))
    return "\n\n".join(sections) + "\n"
