"""Pinned schedules, with which small problems reach the kernels of large ones. A target may refuse one."""

import re

from graphs import pin
from Random.draft import width

PIN = re.compile(r"(, )?raddle\.schedule = #raddle\.schedule<[^>]*>")


def attributes(*items):
    """A pin must come last, for `PIN` to remove it."""
    return ", ".join(filter(None, items))


def for_pointwise(g):
    return g.chance(5) and pin([1, g.pick([64, 256, 1024])], [g.pick([1, 2, 4])])


def for_reduction(g):
    if not g.chance(35):
        return None
    if g.chance(35):
        return pin([1, g.pick([32, 128, 512])], [g.pick([1, 2])], cluster=g.pick([2, 4, 8]))
    if g.chance(45):
        return pin([g.pick([1, 1, 4]), g.pick([16, 96, 512])], [g.pick([1, 2, 4])], g.pick([2, 3]))
    return pin([g.pick([1, 2, 8, 32]), g.pick([8, 32, 96, 128])], [g.pick([1, 2, 4, 8])])


def for_scan(g):
    return g.chance(25) and pin([g.pick([1, 4, 32]), g.pick([4, 32, 128])], [g.pick([1, 4])])


def for_product(g, element, may_use_tma, cluster=1):
    depth = g.pick([32, 64, 128, 128]) * 8 // width(element)
    if may_use_tma and cluster > 1 and g.chance(15):
        tile, warps = [64, g.pick([16, 48, 128]), depth], g.pick([4, 8])
        return pin(tile, [warps, 1], g.pick([2, 5]), tma=True, split=1 if warps == 8 else 3, pingpong=warps == 8)
    if may_use_tma and g.chance(25):
        # This is for tensor memory.
        order, across = g.pick([1, -1]), g.pick([32, 64, 96, 256])
        sides, warps = [128, across][::order], [4, g.pick([1, 2])][::order]
        return pin([*sides, depth], warps, g.pick([2, 3]), tma=True, cluster=g.pick([1, cluster]))
    if may_use_tma and g.chance(55):
        consumers, order = g.pick([1, 2, 2, 3]), g.pick([1, 1, -1])
        sides = [64 * consumers * g.pick([1, 1, 2] if consumers < 3 else [1]), g.pick([16, 32, 48, 64, 96, 128])]
        warps = [4 * consumers, 1][::order]
        return pin([*sides[::order], depth], warps, g.pick([2, 3, 4]), tma=True, cluster=g.pick([1, cluster]))
    if not g.chance(40 if may_use_tma else 10):
        return None
    if may_use_tma and g.chance(30):
        # On Hopper this is wgmma without TMA.
        warps = g.pick([4, 8])
        return pin([16 * warps, 64, 1024 // width(element)], [warps, 1], g.pick([3, 4]))
    warps = g.pick([[1, 1], [2, 2], [1, 4], [4, 1], [2, 4], [8, 1]])
    tile = [g.pick([16, 32, 64] if count < 4 else [16, 32]) * count for count in warps]
    return pin([*tile, depth], warps, g.pick([2, 3, 4]))


def for_merged_rows(g, width):
    tile = [g.pick([64, 128]), g.pick([128, 256]), width]
    return pin(tile, [2, 4], g.pick([2, 3]), tma=True, cluster=g.pick([1, 2]))


def for_attention(g, may_use_tma):
    if may_use_tma and g.chance(20):
        queries = g.pick([128, 256])
        return pin([queries, g.pick([32, 64, 128])], [queries // 32], 2, tma=True)
    if may_use_tma and g.chance(60):
        queries = g.pick([64, 128, 192])
        return pin([queries, g.pick([16, 32, 48, 64])], [queries // 16], g.pick([2, 3]), tma=True)
    if not g.chance(30):
        return None
    warps = g.pick([[1], [2], [4], [2, 2], [1, 4]])
    tile = [g.pick([16, 32]) * warps[0], g.pick([16, 32]) * [*warps, 1][1]]
    return pin(tile, warps, g.pick([2, 3]), cluster=g.pick([1, 1, 1, 4]))
