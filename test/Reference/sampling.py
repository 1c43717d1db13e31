"""`raddle.random` and `raddle.sample` in NumPy."""

import numpy as np


def mix(x):
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


def bits_of(seed, counter):
    seed, counter = (np.atleast_1d(x).astype(np.int64).view(np.uint64) for x in (seed, counter))
    return mix(mix(seed) + (counter + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15))


def kept_weights(logits, temperature, top_k, top_p):
    logits = np.nan_to_num(logits.astype(np.float64), nan=-np.inf, posinf=np.inf, neginf=-np.inf)
    with np.errstate(invalid="ignore"):
        weights = np.exp(np.where(logits == logits.max(), 0, (logits - logits.max()) / temperature))
    if 0 < top_k < len(logits):
        weights[logits < np.sort(logits)[-top_k]] = 0
    levels, places = np.unique(logits, return_inverse=True)
    masses = np.bincount(places, weights)
    above = np.concatenate([masses[::-1].cumsum()[::-1][1:], [0]])
    return weights * ((above[places] < top_p * masses.sum()) | (top_p >= 1) | (logits == levels[-1]))


def draw(logits, temperature, top_k, top_p, seed):
    if not temperature > 0:
        return np.argmax(np.nan_to_num(logits.astype(np.float64), nan=-np.inf, posinf=np.inf, neginf=-np.inf))
    fractions = np.minimum((bits_of(seed, np.arange(len(logits))) | np.uint64(1)) * 2.0**-64, 1 - 2.0**-24)
    return np.argmax(kept_weights(logits, temperature, top_k, top_p) / -np.log1p(-fractions))
