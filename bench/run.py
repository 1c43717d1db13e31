"""Measures compile times and the simulator's speed on this machine. Neither says how fast a kernel is on a GPU."""

from __future__ import annotations

import argparse
import os
import statistics
import subprocess
import tempfile
import time
import timeit
from collections.abc import Sequence
from pathlib import Path

from workloads import WORKLOADS, matmul, runs_on

SIMULATED_SIZE = 1024
SIMULATED_TOKENS = 64


def median_seconds(command: Sequence[str], repeats: int, **environment: str) -> float:
    """The wall-clock time of a whole process."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
        times.append(time.perf_counter() - start)
        if done.returncode:
            raise SystemExit(f"{' '.join(command)} failed:\n{done.stderr}")
    return statistics.median(times)


def compile_command(graph: str, folder: Path, target: str) -> list[str]:
    (folder / "graph.mlir").write_text(graph)
    return ["raddle-compile", str(folder / "graph.mlir"), f"--target={target}", "-o", str(folder / "graph.rdl")]


def time_compiles(folder: Path, target: str, word: str, repeats: int) -> None:
    print(f"{'Compile for ' + target:36}{'with ptxas':>12}{'PTX only':>12}")
    for name, graph in WORKLOADS.items():
        if word in name and runs_on(name, target):
            command = compile_command(graph, folder, target)
            whole, without = median_seconds(command, repeats), median_seconds(command, repeats, RADDLE_PTXAS="")
            print(f"{name:36}{whole:>10.2f} s{without:>10.2f} s", flush=True)


def time_simulator(folder: Path, target: str, repeats: int) -> None:
    size = SIMULATED_SIZE
    subprocess.run(compile_command(matmul(size, size, size, "f16"), folder, target), check=True)
    command = ["raddle-run", str(folder / "graph.rdl"), "--device=sim"]
    print(f"Simulate an f16 product of {size}^3, start-up and random arguments included")
    for checks in ("off", "on", "strict"):
        seconds = median_seconds(command, repeats, RADDLE_SIM_CHECKS=checks)
        print(f"{'checks ' + checks:36}{2 * size**3 / seconds / 1e9:>10.1f} GFLOP/s", flush=True)


def time_gpt2(target: str, repeats: int) -> None:
    import torch
    from full_size import workload

    import raddle

    forward, ids = workload("gpt2", "cpu")
    ids = ids[:, :SIMULATED_TOKENS]
    flops = raddle.count_flops(raddle.torch.to_mlir(forward, (ids,), weights=False)).total or 0
    compiled = torch.no_grad()(torch.compile(forward, backend="raddle", options={"target": target, "strict": True}))
    print(f"Simulate GPT-2 in bf16 on {SIMULATED_TOKENS} tokens, after a first call")
    os.environ["RADDLE_SIM_CHECKS"] = "off"
    compiled(ids)
    for checks in ("off", "on", "strict"):
        os.environ["RADDLE_SIM_CHECKS"] = checks
        seconds = statistics.median(timeit.repeat(lambda: compiled(ids), number=1, repeat=repeats))
        print(f"{'checks ' + checks:36}{seconds:>10.1f} s{flops / seconds / 1e9:>8.1f} GFLOP/s", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("--only", choices=["compile", "simulator", "gpt2"], help="just one of the three")
    parser.add_argument("--target", default="sm_89")
    parser.add_argument("--repeats", type=int, default=5, help="the median of this many runs is shown")
    parser.add_argument("-k", default="", metavar="WORD", help="only the compiles whose name holds WORD")
    options = parser.parse_args()
    if options.repeats < 1:
        parser.error("--repeats must be at least 1")
    with tempfile.TemporaryDirectory() as folder:
        if options.only in (None, "compile"):
            time_compiles(Path(folder), options.target, options.k, options.repeats)
        if options.only in (None, "simulator"):
            time_simulator(Path(folder), options.target, options.repeats)
    if options.only in (None, "gpt2"):
        time_gpt2(options.target, options.repeats)


if __name__ == "__main__":
    main()
