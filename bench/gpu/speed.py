"""A worker that checks packed problems against PyTorch, and times them beside their peers."""

import traceback
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

import torch
from torch import Tensor

import raddle
from bench.gpu import rehearsal, timer
from bench.gpu.processes import Record, failed
from bench.gpu.program import Program, poison
from bench.gpu.results import RADDLE
from bench.gpu.selection import BY_NAME
from bench.gpu.serving import DEVICE, IS_REHEARSAL, brief, own_target, serve, watchdog
from bench.gpu.tuning import tune
from bench.problems.twins import Function, twin_of

# A peer may round more often than Raddle does, but one that computes something else is no peer.
PEER_SLACK = 5

Inputs = Sequence[Tensor]


def same_bits(a: Tensor, b: Tensor) -> bool:
    return torch.equal(a.flatten().view(torch.uint8), b.flatten().view(torch.uint8))


class Trial:
    """One problem, on one set of inputs whose right result is known."""

    def __init__(self, name: str) -> None:
        self.problem = BY_NAME[name]
        with torch.device(DEVICE):
            self.twin = twin_of(self.problem)
            self.inputs = self.twin.draw()
            self.expected = self.twin.reference(*self.inputs).float()
        self.peers: dict[str, Function] = {}
        self.record: Record = {"errors": {}, "left_out": {}, "times": {}}
        self.tolerance = self.twin.tolerance

    def error_of(self, result: Tensor) -> float:
        return float((result.float().reshape(self.expected.shape) - self.expected).norm() / self.expected.norm())

    def _call_alone(self, program: Program, inputs: Inputs) -> Tensor:
        with watchdog():
            result = program(*inputs, poisoned=True)
            raddle.synchronize()
        return result

    def check(self, programs: dict[str, Program]) -> list[str]:
        """The faults. Raddle goes first, so that no peer has filled a cache for it."""
        faults = []
        for name, program in programs.items():
            first, second = (self._call_alone(program, self.inputs) for _ in range(2))
            self.record["errors"][name] = self.error_of(first)
            self.record["bytes"] = sum(tensor.nbytes for tensor in (*self.inputs, first))
            faults += [f"{name}: two calls give different results"] * (not same_bits(first, second))
        if self.twin.yardstick:
            self.tolerance = 2 * self.error_of(self.twin.yardstick(*self.inputs))
        return faults + [
            f"{name}: the error is {error:.1e}, and may be {self.tolerance:.1e}"
            for name, error in self.record["errors"].items()
            if not error <= self.tolerance
        ]

    def add_peers(self) -> None:
        for name, peer in self.twin.peers.items():
            try:
                error = self.error_of(peer(*self.inputs))
            except Exception as failure:
                traceback.print_exc()
                self.record["left_out"][name] = brief(failure)
                continue
            if error <= PEER_SLACK * self.tolerance:
                self.peers[name] = peer
            else:
                self.record["left_out"][name] = f"its error is {error:.1e}"

    def _capture_peers(self, sets: Sequence[Inputs], calls: int) -> dict[str, torch.cuda.CUDAGraph]:
        graphs = {}
        for name, peer in self.peers.items():
            try:
                graphs[name], _ = timer.capture(peer, sets, calls)
            except RuntimeError as failure:
                traceback.print_exc()
                self.record["left_out"][name] = f"no CUDA graph: {brief(failure)}"
                # A broken capture may leave PyTorch's allocator and generator unusable.
                self.record["ends_process"] = True
        return graphs

    def time(self, programs: dict[str, Program]) -> list[str]:
        """The faults. Only in a graph do calls overlap, so its results must have the bits of calls that ran alone."""
        size = self.record["bytes"]
        with torch.device(DEVICE):
            sets = [self.inputs, *(self.twin.draw() for _ in range(timer.ROTATED_BYTES // size))]
        guess = max(self.problem.flops / 7e8, size / 2.5e6, 3)
        calls = len(sets) * max(round(timer.GRAPH_MICROSECONDS / guess / len(sets)), 1)
        self.record["copy_bytes_per_us"] = timer.copy_bytes_per_us()

        graphs, results, alone = {}, {}, {}
        for name, program in programs.items():
            alone[name] = [self._call_alone(program, inputs) for inputs in sets]
            with watchdog():
                graphs[name], results[name] = timer.capture(program, sets, calls)
        graphs |= self._capture_peers(sets, calls)

        rounds = []
        for _ in range(timer.ROUNDS):
            for result in chain.from_iterable(results.values()):
                poison(result)
            with watchdog():
                rounds.append(timer.time_round({name: graph.replay for name, graph in graphs.items()}, calls))
            if faults := [
                f"{name}: a CUDA graph gives other results than single calls"
                for name in programs
                if not all(map(same_bits, results[name], alone[name]))
            ]:
                return faults
        self.record["times"] = timer.summarize(rounds)
        return []


def tuned_and_not(trial: Trial) -> dict[str, raddle.Program]:
    """Both are compiled here, so that one ptxas assembles them."""
    graph, file = trial.problem.mlir(), Path(f"{trial.problem.name}.json")
    [trial.record["tuner"]] = tune(graph, file)
    return {RADDLE: raddle.compile(graph, own_target()), "tuned": raddle.compile(graph, own_target(), tuning=file)}


def measure(trial: Trial, entry: Record) -> Record:
    if entry["stage"] == "tuning":
        loaded = tuned_and_not(trial)
    else:
        loaded = {name: raddle.load(file) for name, file in entry["artifacts"].items()}
    programs = {name: Program(program) for name, program in loaded.items()}
    if not (faults := trial.check(programs)):
        trial.add_peers()
        faults = trial.time(programs)
    if IS_REHEARSAL:
        faults += [f"{peer} is left out" for peer in trial.record["left_out"].keys() - rehearsal.GPU_ONLY_PEERS]
    return trial.record | (failed("\n".join(faults)) | {"times": {}} if faults else {"outcome": "passed"})


def answer(entry: Record) -> Record:
    trial = Trial(entry["name"])
    if entry["stage"] != "compiling":
        return measure(trial, entry)
    # This fills the disk caches of Inductor and Triton.
    trial.add_peers()
    return {"outcome": "passed"}


if __name__ == "__main__":
    rehearsal.prepare_for_timing()
    serve(answer)
