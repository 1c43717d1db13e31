"""Packs BUILD/gpu-check: the runtime, a runner, and cases with their expected results.

usage: pack.py BUILD CORPUS [--rehearsal-only]
"""

import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path
from typing import Any

from problems import PROBLEMS, REHEARSAL, Problem, graph_of

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
TARGETS = ["sm_80", "sm_89", "sm_90a"]
TIMED_TARGET = "sm_90a"

Case = dict[str, Any]


def run(*command: str | Path, graph: str) -> str:
    done = subprocess.run(command, input=graph, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stderr}")
    return done.stdout


def directive(graph: str, key: str) -> list[str]:
    """The words of the graph's `// KEY:` comments."""
    return " ".join(re.findall(rf"^// {key}: (.*)", graph, re.MULTILINE)).split()


def pack_graph(graph: str, pack: Path) -> list[Case]:
    name = re.findall(r"func\.func @(\w+)", graph)[0]
    folder = pack / "kernels" / name
    reference = ["raddle-run", "--device=reference", *directive(graph, "run")]
    report = run(*reference, f"--save-inputs={folder}", graph=graph)
    inputs = sorted(folder.glob("input*.npy"), key=lambda path: int(path.stem.removeprefix("input")))
    expected = [folder / f"expected{number}.npy" for number in re.findall(r"^result (\d+):", report, re.MULTILINE)]
    run(*reference, *(f"--output={path}" for path in expected), graph=graph)

    cases = []
    for target in directive(graph, "targets") or TARGETS:
        artifact = folder / f"{target}.rdl"
        run("raddle-compile", f"--target={target}", *directive(graph, "compile"), "-o", artifact, graph=graph)
        files = [str(path.relative_to(pack)) for path in (artifact, *inputs, *expected)]
        command = ["bin/raddle-replay", "--device=cuda", *directive(graph, "replay"), *files]
        cases.append({"name": name, "target": target, "command": command})
    return cases


def pack_c_api(pack: Path) -> Case:
    graph = (ROOT / "test/CAPI/runtime.mlir").read_text()
    run("raddle-compile", f"--target={TARGETS[0]}", "-o", pack / "kernels/c_api.rdl", graph=graph)
    return {"name": "c_api", "target": TARGETS[0], "command": ["bin/raddle-test-c-api", "kernels/c_api.rdl"]}


def pack_corpus(corpus: Path, pack: Path) -> list[Case]:
    cases = []
    for path in sorted(corpus.glob("*/case.json")):
        case = json.loads(path.read_text())
        if not case["fault"]:
            folder = f"corpus/{path.parent.name}"
            (pack / folder).mkdir(parents=True)
            for file in path.parent.iterdir():
                shutil.copyfile(file, pack / folder / file.name)
            cases.append({"name": folder, "target": case["target"], "command": ["corpus.py", folder]})
    return cases


def pack_problems(schedules: Mapping[Problem, Sequence[str]], folder: Path) -> None:
    """Compiles each problem with each of its schedules, of which the empty one is the compiler's choice."""
    folder.mkdir(parents=True)

    def compile_one(number: int, problem: Problem) -> Case:
        artifacts = {schedule or "raddle": f"{number}_{n}.rdl" for n, schedule in enumerate(schedules[problem])}
        for schedule, file in zip(schedules[problem], artifacts.values(), strict=True):
            run("raddle-compile", f"--target={TIMED_TARGET}", "-o", folder / file, graph=graph_of(problem, schedule))
        return {"name": problem.name, "kind": type(problem).__name__, "fields": asdict(problem), "artifacts": artifacts}

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        entries = list(pool.map(compile_one, range(len(schedules)), schedules))
    (folder / "index.json").write_text(json.dumps(entries, indent=1))


def main(build: Path, corpus: Path, rehearsal_only: bool) -> None:
    pack = build / "gpu-check"
    shutil.rmtree(pack, ignore_errors=True)
    for folder, files in [
        (HERE, ["check.py", "corpus.py", "driver.py", "peers.py", "problems.py", "program.py", "speed.py"]),
        (ROOT, ["include/raddle-c/Runtime.h"]),
        (build, ["bin/raddle-replay", "bin/raddle-test-c-api", "lib/libraddle_runtime.so", "lib/libraddle_sim.so"]),
    ]:
        for file in files:
            (pack / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(folder / file, pack / file)

    graphs = (HERE / "kernels.mlir").read_text().split("\n// -----\n")
    cases = pack_corpus(corpus, pack)
    cases += [case for graph in graphs for case in pack_graph(graph, pack)]
    cases.append(pack_c_api(pack))
    (pack / "cases.json").write_text(json.dumps(cases, indent=1))
    pack_problems(dict.fromkeys(REHEARSAL, ("",)), pack / "rehearsal")
    if not rehearsal_only:
        pack_problems(dict.fromkeys(PROBLEMS, ("",)), pack / "problems")
    size = sum(path.stat().st_size for path in pack.rglob("*"))
    print(f"Packed {len(cases)} cases into {pack} ({size / 2**20:.1f} MiB)")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), "--rehearsal-only" in sys.argv)
