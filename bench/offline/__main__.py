"""Measures what needs no GPU. Times are the host's, as "CPU (wall clock)"; no figure is a kernel's speed."""

import argparse
import os
import re
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TypeVar

import raddle
from bench.offline import (
    call_times,
    compile_times,
    counts,
    figures,
    floors,
    host_sweep,
    machine_code,
    model_times,
    quantized,
    scale,
    serving,
    sweep,
)
from bench.problems.catalogue import KERNELS, MODELS, OPS, PROBLEMS, Problem, runs_on

TABLES = [
    "counts",
    "floors",
    "serving",
    "quantized",
    "sweep",
    "host",
    "sass",
    "blackwell",
    "triton",
    "compile",
    "models",
    "layers",
    "restart",
    "calls",
]
TABLES += ["simulator", "graphs", "cliffs", "weights"]
TARGETS = ["sm_80", "sm_90a"]
Kind = TypeVar("Kind", bound=Problem)


def write_ptx(problems: Sequence[Problem], targets: Sequence[str], folder: Path) -> None:
    os.environ.update(RADDLE_PTXAS="", RADDLE_CACHE_DIR="")
    for problem in problems:
        graph, name = problem.mlir(), re.sub(r"\W+", "_", problem.name).strip("_")
        for target in targets:
            if runs_on(problem, target):
                (folder / target).mkdir(parents=True, exist_ok=True)
                kernels = raddle.compile(graph, target).kernels
                (folder / target / f"{name}.ptx").write_text("\n".join(dict.fromkeys(k.ptx for k in kernels)))
    print(f"Wrote the PTX of {len(problems)} problems into {folder}")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=TABLES, default=TABLES, help="the tables to print")
    parser.add_argument(
        "--target", nargs="+", choices=raddle._native.targets(), help="sm_80 and sm_90a; for --ptx, all"
    )
    parser.add_argument("--repeats", type=int, default=3, help="the median of this many runs is shown")
    parser.add_argument("-k", default="", metavar="REGEX", help="only the problems and models whose name has this")
    parser.add_argument("--inductor", type=Path, metavar="SCRIPT", help="makes Inductor compile without a GPU")
    parser.add_argument("--published", type=Path, metavar="FOLDER", help="has the timings for the table 'floors'")
    action = parser.add_mutually_exclusive_group()
    action.add_argument("--save", action="store_true", help="measures the rows of performance.md, and rewrites them")
    action.add_argument("--ptx", type=Path, metavar="FOLDER", help="only writes the PTX of every problem, for diff -r")
    options = parser.parse_args()
    if options.repeats < 1:
        parser.error("--repeats must be at least 1")
    if options.save and (options.k or options.target):
        parser.error("--save replaces whole tables, so it takes neither -k nor --target")
    if options.save and "models" in options.only and not options.inductor:
        parser.error("--save needs --inductor for the table 'models'")
    if options.save and "floors" in options.only and not options.published:
        parser.error("--save needs --published for the table 'floors'")
    if options.published and not (options.published / "h100-products.csv").is_file():
        parser.error(f"--published: {options.published} has no h100-products.csv")
    if options.inductor and not options.inductor.is_file():
        parser.error(f"--inductor: there is no file {options.inductor}")
    try:
        re.compile(options.k)
    except re.error as error:
        parser.error(f"-k: {error}")
    return options


def main() -> None:
    options = parse_options()

    def chosen(problems: Iterable[Kind], table: str = "") -> list[Kind]:
        if options.save and table:
            return [problem for problem in problems if problem.name in figures.names_in(table)]
        return [problem for problem in problems if re.search(options.k, problem.name)]

    if options.ptx:
        return write_ptx(chosen(PROBLEMS), options.target or raddle._native.targets(), options.ptx)
    targets, repeats = options.target or TARGETS, options.repeats
    tables = {
        "counts": counts.count_rows(chosen(KERNELS, "counts"), targets),
        "floors": floors.floor_rows(options.published, options.k),
        "serving": serving.serving_rows(targets, options.k),
        "quantized": quantized.quantized_rows(targets, options.k),
        "sweep": sweep.sweep_rows(targets, options.k, 8 if options.save else None),
        "host": host_sweep.host_rows(repeats, options.k, 2 if options.save else None),
        "sass": machine_code.machine_code_rows(chosen(KERNELS, "sass"), options.k),
        "blackwell": machine_code.blackwell_rows(options.k),
        "triton": compile_times.triton_rows(chosen(KERNELS, "triton"), targets, repeats),
        "compile": compile_times.op_rows(chosen(OPS.values(), "compile"), targets, repeats),
        "models": model_times.model_rows(chosen(MODELS, "models"), options.inductor, repeats),
        "layers": model_times.layer_rows(),
        "restart": model_times.restart_rows(),
        "calls": call_times.call_rows(repeats),
        "simulator": model_times.simulator_rows(targets, repeats),
        "graphs": scale.graph_rows(options.k),
        "cliffs": scale.cliff_rows(options.k),
        "weights": scale.weight_rows(options.k),
    }
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(RADDLE_CACHE_DIR="", TRITON_CACHE_DIR=folder)
        for name in options.only:
            if options.save and not figures.names_in(name):
                print(f"skipped {name}: the page has no such table\n")
                continue
            rows = figures.show(tables[name])
            if options.save:
                figures.save(name, rows)


if __name__ == "__main__":
    main()
