"""Checks the passes and the kernels on seeded random graphs, and shrinks each graph that fails."""

import argparse
import os
import sys

from graphs import ALL_TARGETS
from Random.checks import check
from Random.generator import Case, shrink
from Random.server import Fault, Server

#: The targets with schedules of their own have more turns.
TURNS = ["sm_90a", "sm_80", "sm_100f", "sm_89", "sm_120f", "sm_90a", "sm_100f", "sm_86", "sm_90a", "sm_100", "sm_120"]
GRAPHS_FOR_A_SERVER = 100


def targets_of(seed, thorough_every):
    first = TURNS[seed % len(TURNS)]
    return [first, *(target for target in ALL_TARGETS if target != first and seed % thorough_every == 0)]


def find_fault(server, case, targets):
    try:
        check(server, case, targets)
    except Fault as fault:
        return fault
    return None


def report(server, seed, targets, tries=200):
    """None if the graph of `seed` passes. Else its fault, and the smallest graph found that has it too."""
    case = Case(seed)
    if not (fault := find_fault(server, case, targets)):
        return None
    targets = [target for target in targets if target in fault.kind] or targets
    faults = [fault]

    def fails_alike(smaller):
        found = find_fault(server, smaller, targets)
        if found and found.kind == fault.kind:
            faults.append(found)
        return found is faults[-1]

    case = shrink(case, fails_alike, tries)
    shapes = [list(map(int, x.shape)) for x in case.arguments]
    return f"seed {seed}: {faults[-1]}\nwith {case.attention} attention and arguments of {shapes} in\n{case.text}"


def main():
    parser = argparse.ArgumentParser(prog="check-random", description=__doc__)
    parser.add_argument("--first", type=int, default=0, metavar="SEED")
    parser.add_argument("--count", type=int, default=5000)
    parser.add_argument("--target", choices=ALL_TARGETS, help="the only one to try")
    parser.add_argument("--thorough-every", type=int, default=1, metavar="N", help="the others get one target")
    parser.add_argument("--shrink", type=int, default=200, metavar="TRIES")
    flags = parser.parse_args()
    os.environ["RADDLE_SIM_CHECKS"] = "strict"
    failed = in_a_row = 0
    with Server() as server:
        for done, seed in enumerate(range(flags.first, flags.first + flags.count), 1):
            targets = [flags.target] if flags.target else targets_of(seed, flags.thorough_every)
            in_a_row += 1
            if text := report(server, seed, targets, flags.shrink):
                print(text, flush=True)
                failed, in_a_row = failed + 1, 0
            if done % GRAPHS_FOR_A_SERVER == 0 or done == flags.count:
                print(f"up to seed {seed}: {failed} of {done} failed, and the last {in_a_row} passed", flush=True)
                server.stop()
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
