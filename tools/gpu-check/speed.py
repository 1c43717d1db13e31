#!/usr/bin/env python3
"""Checks the packed problems against PyTorch on the GPU, then times them beside the libraries."""

from __future__ import annotations

import argparse
import json
import os
import re
import signal
import statistics
import sys
import time
from collections.abc import Sequence
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import torch
from peers import Function, twin_of
from problems import KINDS, Problem
from program import Program

HERE = Path(__file__).resolve().parent
# Calls rotate over this much data, so that no input is still in L2 when its turn comes again.
ROTATED_BYTES = 200 << 20
ROUNDS = 7
SECONDS_PER_PROBLEM = 30

Inputs = Sequence[torch.Tensor]
Record = dict[str, Any]


def capture(function: Function, sets: Sequence[Inputs], calls: int) -> torch.cuda.CUDAGraph:
    function(*sets[0])
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin()
    try:
        # The results stay alive for a whole rotation, so that they rotate too.
        results: list[Any] = [None] * len(sets)
        for call in range(calls):
            results[call % len(sets)] = function(*sets[call % len(sets)])
    finally:
        graph.capture_end()
    return graph


def time_each(functions: dict[str, Function], sets: Sequence[Inputs], calls: int) -> Record:
    """Microseconds for one call. The functions take turns, so that all meet the same clocks and temperature."""
    graphs = {name: capture(function, sets, calls) for name, function in functions.items()}
    samples: dict[str, list[float]] = {name: [] for name in graphs}
    for _ in range(ROUNDS):
        for name, graph in graphs.items():
            start, end = (torch.cuda.Event(enable_timing=True) for _ in "se")
            graph.replay()
            start.record()
            graph.replay()
            end.record()
            end.synchronize()
            samples[name].append(start.elapsed_time(end) * 1000 / calls)
            # A pause keeps the card below its power limit, which would otherwise set the clock.
            time.sleep(samples[name][-1] * calls * 2e-6)
    return {name: {"us": statistics.median(us), "least": min(us), "most": max(us)} for name, us in samples.items()}


def measure(problem: Problem, artifacts: dict[str, str], folder: Path, on_gpu: bool) -> Record:
    twin = twin_of(problem)
    inputs = twin.draw()
    expected = twin.reference(*inputs).float()
    record: Record = {"name": problem.name, "flops": problem.flops, "errors": {}, "wrong": [], "times": {}}
    stream = torch.cuda.current_stream().cuda_stream if on_gpu else 0
    functions: dict[str, Function] = {}
    for name, artifact in artifacts.items():
        program = functions[name] = Program(HERE / "lib/libraddle_runtime.so", folder / artifact, stream)
        results = []
        for _ in range(2):
            results.append(program(*inputs, poison=True))
            program.synchronize()
        record["bytes"] = sum(tensor.nbytes for tensor in (*inputs, results[0]))
        error = record["errors"][name] = float((results[0].float() - expected).norm() / expected.norm())
        if not (error <= twin.tolerance and torch.equal(*results)):
            record["wrong"].append(name)
    if not on_gpu:
        return record
    for name, peer in twin.peers.items():
        try:
            peer(*inputs)
            functions[name] = peer
        except (RuntimeError, AssertionError) as error:
            print(f"    {name} cannot run {problem.name}: {str(error).splitlines()[:1]}")
    sets = [inputs, *(twin.draw() for _ in range(min(ROTATED_BYTES // record["bytes"], 63)))]
    guess_us = max(problem.flops / 7e8, record["bytes"] / 2.5e6, 3)
    record["times"] = time_each(functions, sets, max(len(sets), round(1000 / guess_us), 2))
    return record


def report(record: Record) -> None:
    print(record["name"])
    times = record["times"]
    best_peer = min((t["us"] for name, t in times.items() if name not in record["errors"]), default=0)
    for name in times or record["errors"]:
        line = f"    {name:<58}"
        if t := times.get(name):
            line += f"{t['us']:9.1f} us ±{(t['most'] - t['least']) / t['us'] / 2:<4.0%}"
            line += f"{record['flops'] / t['us'] / 1e6:6.0f} TFLOP/s{record['bytes'] / t['us'] / 1e3:6.0f} GB/s"
            line += f"{best_peer / t['us']:6.2f}x"
        if name in record["errors"]:
            line += f"  error {record['errors'][name]:.1e}" + "  WRONG" * (name in record["wrong"])
        print(line, flush=True)


def work(entries: Sequence[Record], folder: Path, output: Path, on_gpu: bool) -> None:
    """Appends one line to `output` for each entry."""
    if on_gpu:
        torch.set_default_device("cuda")
        torch.cuda.set_stream(torch.cuda.Stream())
    for entry in entries:
        signal.alarm(SECONDS_PER_PROBLEM)
        record = measure(KINDS[entry["kind"]](**entry["fields"]), entry["artifacts"], folder, on_gpu)
        record["device"] = torch.cuda.get_device_name() if on_gpu else "simulator"
        report(record)
        with output.open("a") as file:
            print(json.dumps(record), file=file)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--driver", type=Path, help="rehearse with this driver library, on small problems and untimed")
    parser.add_argument("--filter", default="", metavar="REGEX", help="run only the problems whose name has this")
    parser.add_argument("--problems", type=Path, metavar="FOLDER", help="another folder of packed problems")
    parser.add_argument("--output", type=Path, default=HERE / "speed.jsonl", help="gets a JSON line for each problem")
    options = parser.parse_args()
    if options.driver:
        os.environ["RADDLE_CUDA_DRIVER"] = str(options.driver.resolve())
    folder = options.problems or HERE / ("rehearsal" if options.driver else "problems")
    entries = [e for e in json.loads((folder / "index.json").read_text()) if re.search(options.filter, e["name"])]

    # A fault or a hang costs a process its GPU, so a new one goes on after that problem.
    options.output.write_text("")
    records: list[Record] = []
    while len(records) < len(entries):
        arguments = entries[len(records) :], folder, options.output, not options.driver
        worker = get_context("fork").Process(target=work, args=arguments)
        worker.start()
        worker.join()
        records = [json.loads(line) for line in options.output.read_text().splitlines()]
        if len(records) < len(entries):
            records.append({"name": entries[len(records)]["name"], "wrong": [f"exit status {worker.exitcode}"]})
            print(records[-1]["name"], "FAILED with", *records[-1]["wrong"], flush=True)
            options.output.write_text("".join(json.dumps(record) + "\n" for record in records))
    wrong = [record["name"] for record in records if record["wrong"]]
    print(f"{len(records) - len(wrong)} right, {len(wrong)} wrong", *wrong, sep="\n    ")
    return int(bool(wrong) or not records)


if __name__ == "__main__":
    sys.exit(main())
