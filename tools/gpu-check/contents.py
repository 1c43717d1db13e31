"""Compiles the cases and the problems into a folder, and describes each by an entry of the index."""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from functools import partial
from itertools import chain, zip_longest
from pathlib import Path

import torch
from calls import CALLS, fp8_linear
from catalogue import Timed
from networks import Network, arguments_of
from operators import Operator
from peers import Compiling, twin_of
from problems import Model, Problem, graph_of
from processes import HERE, Record
from results import RADDLE
from targets import target_of

import raddle
import raddle.torch

TARGETS = ["sm_80", "sm_89", "sm_90a"]
TIMED_TARGET = "sm_90a"


def run(*command: str | Path, graph: str) -> str:
    done = subprocess.run(command, input=graph, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stderr}")
    return done.stdout


def directive(graph: str, key: str) -> str:
    """The text of the graph's `// KEY:` comments."""
    return " ".join(re.findall(rf"^// {key}: (.*)", graph, re.MULTILINE))


def graph_cases(graph: str, root: Path) -> list[Record]:
    name = re.findall(r"func\.func @(\w+)", graph)[0]
    folder = f"kernels/{name}"
    (root / folder).mkdir(parents=True)
    (root / folder / "graph.mlir").write_text(graph)
    artifacts = {target: f"{folder}/{target}.rdl" for target in directive(graph, "targets").split() or TARGETS}
    for target, file in artifacts.items():
        run(
            "raddle-compile", f"--target={target}", *directive(graph, "compile").split(), "-o", root / file, graph=graph
        )

    function = raddle.load(root / min(artifacts.values()))[name]
    inputs = [f"{folder}/input{number}.npy" for number in range(len(function.arguments))]
    expected = [f"{folder}/expected{number}.npy" for number in range(len(function.results))]
    recipe = ["raddle/bin/raddle-run", f"{folder}/graph.mlir", "--device=reference", *directive(graph, "run").split()]
    recipe += [f"--save-inputs={folder}", *(f"--output={file}" for file in expected)]
    replay = ["raddle/bin/raddle-replay", "--device=cuda", "--against-sim", *directive(graph, "replay").split()]
    common = {"name": name, "families": directive(graph, "families").split(", "), "recipe": recipe, "sanitize": True}
    return [
        common | {"target": target, "command": [*replay, file, *inputs, *expected]}
        for target, file in artifacts.items()
    ]


def cubin_cases(root: Path) -> list[Record]:
    cases = []
    for target in TARGETS:
        kernels = chain.from_iterable(
            raddle.load(path).kernels for path in sorted(root.glob(f"kernels/*/{target}.rdl"))
        )
        if cubin := max((kernel.cubin for kernel in kernels), key=len):
            (root / (file := f"kernels/{target}.cubin")).write_bytes(cubin)
            cases.append({"name": "cubin", "target": target, "command": ["cubin.py", file, target]})
    return cases


def c_api_case(root: Path) -> Record:
    graph = (HERE.parents[1] / "test/CAPI/runtime.mlir").read_text()
    run("raddle-compile", f"--target={TARGETS[0]}", "-o", root / "kernels/c_api.rdl", graph=graph)
    return {"name": "c_api", "target": TARGETS[0], "command": ["./gpu-check-c-api", "kernels/c_api.rdl"]}


def corpus_cases(corpus: Path, root: Path) -> list[Record]:
    cases = []
    for path in sorted(corpus.glob("*/case.json")):
        case = json.loads(path.read_text())
        if not case["fault"]:
            folder = f"corpus/{path.parent.name}"
            (root / folder).mkdir(parents=True)
            for file in path.parent.iterdir():
                shutil.copyfile(file, root / folder / file.name)
            cases.append({"name": folder, "target": case["target"], "command": ["corpus.py", folder]})
    return cases


def graphs() -> list[str]:
    return (HERE / "kernels.mlir").read_text().split("\n// -----\n")


def case_entries(corpus: Path, root: Path) -> list[Record]:
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        cases = list(chain.from_iterable(pool.map(partial(graph_cases, root=root), graphs())))
    cases += [case | {"families": ["runtime"]} for case in [*cubin_cases(root), c_api_case(root)]]
    return cases + [case | {"families": ["PTX corpus"]} for case in corpus_cases(corpus, root)]


def call_entries() -> list[Record]:
    common = {"stage": "torch", "families": ["Python"], "target": TIMED_TARGET, "needs": ["torch", "numpy"]}
    return [common | {"name": name} for name in CALLS]


def text_of(problem: Timed) -> str:
    match problem:
        case Model():
            function, arguments = Network(problem, fp8_linear).__call__, arguments_of(problem)
        case Operator():
            function, arguments = problem.function, problem.arguments
        case _:
            return graph_of(problem)
    # Their pages are never touched.
    return raddle.torch.to_mlir(function, [torch.empty(tuple(each.shape), dtype=each.dtype) for each in arguments])


def neighbours_of(problem: Problem) -> dict[str, str]:
    """The graph with each schedule that tuning would try first for its main kernel."""
    listing = run("raddle-run", f"--target={TIMED_TARGET}", "--list-schedules", graph=graph_of(problem))
    schedules = re.findall(r"^  #raddle\.schedule<(.*)>$", listing.split("\nkernel ")[0], re.MULTILINE)
    return {schedule: graph_of(problem, schedule) for schedule in schedules}


def in_turns(problems: Sequence[Timed]) -> list[Timed]:
    """The families take turns, so that each has results when time runs out."""
    families: dict[str, list[Timed]] = {}
    for problem in problems:
        families.setdefault(target_of(problem).family, []).append(problem)
    return [problem for turn in zip_longest(*families.values()) for problem in turn if problem]


def heading_of(problem: Timed, stage: str) -> Record:
    return {
        "stage": stage,
        "name": problem.name,
        "families": [target_of(problem).family],
        "target": TIMED_TARGET,
        "needs": ["torch"],
        "goal": asdict(target_of(problem)),
        "flops": problem.flops,
        "tokens": problem.tokens if isinstance(problem, Model) else None,
        "compiles": any(isinstance(peer, Compiling) for peer in twin_of(problem).peers.values()),
    }


def problem_entries(
    timed: Sequence[Timed], swept: Sequence[Problem], tuned: Sequence[Problem], root: Path, folder: str
) -> list[Record]:
    work: list[tuple[str, Timed, dict[str, str]]] = [("speed", p, {RADDLE: text_of(p)}) for p in in_turns(timed)]
    work += [("schedules", p, {RADDLE: graph_of(p)} | neighbours_of(p)) for p in swept]
    texts = dict.fromkeys(graph for *_, programs in work for graph in programs.values())
    files = {graph: f"{folder}/{number}.rdl" for number, graph in enumerate(texts)}
    (root / folder).mkdir()
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        command = "raddle-compile", f"--target={TIMED_TARGET}", "-o"
        list(pool.map(lambda graph: run(*command, root / files[graph], graph=graph), files))
    return [heading_of(p, "tuning") | {"graph": graph_of(p), "needs": ["torch", "numpy"]} for p in tuned] + [
        heading_of(problem, stage) | {"artifacts": {name: files[graph] for name, graph in programs.items()}}
        for stage, problem, programs in work
    ]
