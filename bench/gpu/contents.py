"""Compiles the cases and the problems into a folder, and describes each by an entry of the index."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from functools import partial
from itertools import chain, zip_longest
from pathlib import Path

import numpy as np

import raddle
from bench.driver import TIMED_TARGETS
from bench.gpu.calls import CALLS
from bench.gpu.cases import directive, draw
from bench.gpu.check import DRIVER, PYTHON
from bench.gpu.models import RUNNERS, stress_cases
from bench.gpu.processes import Record
from bench.gpu.results import RADDLE
from bench.gpu.selection import Selection, goal_of
from bench.problems import pretrained
from bench.problems.catalogue import Timed
from bench.problems.kernels import Kernel
from bench.problems.networks import Model
from bench.problems.twins import Compiling, twin_of

ROOT = Path(__file__).resolve().parents[2]
TARGETS = ["sm_80", "sm_89", *TIMED_TARGETS]
ARRAYS = ["numpy", "ml_dtypes"]
WITH_TORCH = {"target": ",".join(TIMED_TARGETS), "needs": ["torch", "numpy"]}
# These compile for whichever GPU is there.
WITH_TRANSFORMERS = {"target": TARGETS[0], "needs": ["torch", "transformers"], "families": ["Transformers"]}


def run(*command: str | Path, graph: str = "") -> str:
    done = subprocess.run(command, input=graph, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stderr}")
    return done.stdout


def _check_against_reference(artifact: Path, graph: str) -> None:
    """The machine with the GPU has only the simulator to compare with."""
    [function] = raddle.load(artifact).functions.values()
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, f"{number}.npy") for number in range(len(function.arguments))]
        for file, values in zip(files, draw(function, graph, seed=0), strict=True):
            np.save(file, values if values.dtype.isbuiltin == 1 else values.astype(np.float32))
        run("raddle-run", artifact, "--device=sim", "--check", *(f"--input={file}" for file in files))


def graph_cases(graph: str, root: Path) -> list[Record]:
    name, cases = re.findall(r"func\.func @(\w+)", graph)[0], []
    (root / "kernels" / name).mkdir(parents=True)
    (root / (source := f"kernels/{name}/graph.mlir")).write_text(graph)
    common = {"name": name, "families": directive(graph, "families").split(", "), "sanitize": True, "needs": ARRAYS}
    for target in directive(graph, "targets").split() or TARGETS:
        file, flags = f"kernels/{name}/{target}.rdl", directive(graph, "compile").split()
        run("raddle-compile", f"--target={target}", *flags, "-o", root / file, graph=graph)
        _check_against_reference(root / file, graph)
        cases.append(common | {"target": target, "command": [PYTHON, "-m", "bench.gpu.cases", file, source]})
    return cases


def cubin_cases(root: Path) -> list[Record]:
    cases = []
    for target in TARGETS:
        programs = map(raddle.load, sorted(root.glob(f"kernels/*/{target}.rdl")))
        if cubin := max((kernel.cubin for program in programs for kernel in program.kernels), key=len):
            (root / (file := f"kernels/{target}.cubin")).write_bytes(cubin)
            cases.append(
                {"name": "cubin", "target": target, "command": [PYTHON, "-m", "bench.gpu.cubin", file, target]}
            )
    return cases


def c_api_case(root: Path) -> Record:
    graph = (ROOT / "test/CAPI/runtime.mlir").read_text()
    run("raddle-compile", f"--target={TARGETS[0]}", "-o", root / "kernels/c_api.rdl", graph=graph)
    return {"name": "c_api", "target": TARGETS[0], "command": ["./gpu-check-c-api", "kernels/c_api.rdl"]}


def graphs() -> list[str]:
    return Path(__file__).with_name("kernels.mlir").read_text().split("\n// -----\n")


def case_entries(root: Path) -> list[Record]:
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        cases = list(chain.from_iterable(pool.map(partial(graph_cases, root=root), graphs())))
    return cases + [case | {"families": ["runtime"]} for case in [*cubin_cases(root), c_api_case(root)]]


def _copy(folder: Path, to: Path) -> None:
    """The copy must be removable even if the folder is read-only."""
    shutil.copytree(folder, to, copy_function=shutil.copyfile, ignore=shutil.ignore_patterns("__pycache__"))
    for path in [to, *to.glob("**/")]:
        path.chmod(0o755)


def corpus_entries(corpus: Path, root: Path) -> list[Record]:
    """The simulator is held to the results that a corpus of other compilers' PTX expects. These hold them to a GPU."""
    _copy(corpus, root / "corpus")
    for path in corpus.parent.glob(f"{corpus.name}-*/*/case.json"):
        _copy(path.parent, root / "corpus" / path.parent.name)
    cases = {
        f"corpus/{path.parent.name}": json.loads(path.read_text()) for path in sorted(root.glob("corpus/*/case.json"))
    }
    command = [PYTHON, "corpus/run.py", "--driver", DRIVER, "--here"]
    common = {"families": ["PTX corpus"], "needs": ARRAYS}
    return [
        common | {"name": name, "target": case["target"], "command": [*command, name]}
        for name, case in cases.items()
        if not case["fault"]
    ]


def call_entries() -> list[Record]:
    return [WITH_TORCH | {"stage": "torch", "families": ["Python"], "name": name} for name in CALLS]


def model_entries() -> list[Record]:
    common = WITH_TRANSFORMERS | {"stage": "models"}
    return [common | {"name": name, "model": name} for name in pretrained.MODELS] + [
        common | {"name": f"{name} generates with a {cache} cache", "model": name, "cache": cache}
        for name, cache in (("gpt2", "dynamic"), ("llama", "static"))
    ]


def stress_entries(cases: Path, root: Path) -> list[Record]:
    _copy(cases, root / "stress")
    common = WITH_TORCH | {"target": TARGETS[0], "stage": "models", "families": ["stress cases"], "folder": "stress"}
    return [common | {"name": name} for name in stress_cases(cases)]


def neighbours_of(problem: Kernel, target: str) -> dict[str, str]:
    """The graph with each schedule that tuning would try first for its main kernel."""
    listing = run("raddle-run", f"--target={target}", "--list-schedules", graph=problem.mlir())
    schedules = re.findall(r"^  #raddle\.schedule<(.*)>$", listing.split("\nkernel ")[0], re.MULTILINE)
    return {schedule: problem.mlir(schedule) for schedule in schedules}


def in_turns(problems: Sequence[Timed]) -> list[Timed]:
    """The families take turns, so that each has results when time runs out."""
    families: dict[str, list[Timed]] = {}
    for problem in problems:
        families.setdefault(goal_of(problem).family, []).append(problem)
    return [problem for turn in zip_longest(*families.values()) for problem in turn if problem]


def heading_of(problem: Timed, stage: str) -> Record:
    return WITH_TORCH | {
        "stage": stage,
        "name": problem.name,
        "families": [goal_of(problem).family],
        "goal": asdict(goal_of(problem)),
        "flops": problem.flops,
        "tokens": problem.tokens if isinstance(problem, Model) else None,
        "compiles": any(isinstance(peer, Compiling) for peer in twin_of(problem).peers.values()),
    }


def problem_entries(selection: Selection, root: Path, folder: str) -> list[Record]:
    """A problem's artifact has kernels for each timed target. Its other schedules are for one."""
    work: list[tuple[str, Timed, str, dict[str, str]]] = [
        ("speed", p, ",".join(TIMED_TARGETS), {RADDLE: p.mlir()}) for p in in_turns(selection.speed)
    ]
    work += [
        ("schedules", p, target, {RADDLE: p.mlir()} | neighbours_of(p, target))
        for p in selection.schedules
        for target in selection.swept_targets
    ]
    jobs = dict.fromkeys((target, graph) for *_, target, programs in work for graph in programs.values())
    files = {job: f"{folder}/{number}.rdl" for number, job in enumerate(jobs)}
    (root / folder).mkdir()

    def build(job: tuple[str, str]) -> None:
        run("raddle-compile", f"--target={job[0]}", "-o", root / files[job], graph=job[1])

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(build, files))
    end_to_end = WITH_TRANSFORMERS | {"stage": "end-to-end"}
    return [
        *(heading_of(problem, "tuning") for problem in selection.tuning),
        *(
            heading_of(problem, stage)
            | {"target": target, "artifacts": {name: files[target, graph] for name, graph in programs.items()}}
            for stage, problem, target, programs in work
        ),
        *(
            end_to_end | {"name": f"{model.name} under {runner}", "model": model.name, "runner": runner}
            for runner in RUNNERS
            for model in selection.end_to_end
        ),
    ]
