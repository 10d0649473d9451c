"""Times asrbatch beside its peers, and prints a Markdown table for each area."""

import argparse
import compileall
import re
import shutil
import tempfile
from importlib import import_module
from pathlib import Path

from benchmarks.harness import ROOT, Bench, Row

PAGE = ROOT / "docs" / "benchmarks.md"
AREAS = [
    "job",
    "paths",
    "s3",
    "kernel",
    "kaldi_features",
    "models",
    "parquet",
    "tars",
    "loader",
    "compress",
    "compress_accuracy",
    "duplicates",
    "formats",
    "manifests",
    "tokenizers",
    "reading",
    "exports",
    "scale",
    "scheduler",
    "workers",
]


def _figure(value: float | None, unit: str) -> str:
    if value is None:
        return ""
    return f"{value:,.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"


def _line(row: Row) -> str:
    ratio = f"{row.peer / row.ours:.1f}x" if row.peer and row.ours else ""
    peer = f"{row.peer_name} {_figure(row.peer, row.unit)}".strip()
    return f"| {row.name} | {_figure(row.ours, row.unit)} | {peer} | {ratio} | {row.note} |"


def _write_table(area: str, lines: list[str]) -> None:
    """In place of the table that follows the area's mark, if the page has one."""
    mark = f"<!-- {area} -->\n"
    table = re.compile(rf"{mark}(\|.*\n)*")
    PAGE.write_text(table.sub(lambda _: mark + "\n".join(lines) + "\n", PAGE.read_text()))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("areas", nargs="*", default=AREAS, help=f"of {', '.join(AREAS)}")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies input sizes")
    parser.add_argument(
        "--folder",
        type=Path,
        default=Path(tempfile.gettempdir()) / "asrbatch-bench",
        help="keeps the generated inputs for the next run",
    )
    parser.add_argument("--write", action="store_true", help=f"put the tables into {PAGE.name}")
    arguments = parser.parse_args()
    bench = Bench(arguments.folder.resolve(), arguments.scale)
    bench.folder.mkdir(parents=True, exist_ok=True)
    compileall.compile_dir(ROOT / "asrbatch", quiet=1)  # as pip did for the peers
    for area in arguments.areas:
        lines = ["| Case | asrbatch | Peer | Ratio | Note |", "|---|---|---|---|---|"]
        print(f"\n## {area}\n", *lines, sep="\n")
        for row in import_module(f"benchmarks.{area}").measure(bench):
            lines.append(_line(row))
            print(lines[-1], flush=True)
        if arguments.write:
            _write_table(area, lines)
        shutil.rmtree(bench.folder / "scratch", ignore_errors=True)


main()
