"""Graphs that normalise the rows of a matrix."""

from graphs import Graph


def softmax(shape, element="bf16", attributes="", dim=1):
    g = Graph()
    return g.text(g.softmax(g.argument(shape, element), dim, attributes))


def layer_norm(shape, element="bf16", attributes=""):
    """With a residual, whose sum is a result too, as are the means."""
    g = Graph()
    x = g.map("arith.addf", g.argument(shape, element), g.argument(shape, element))
    weight = g.broadcast(g.argument(shape[1:], element), shape)
    mean = g.reduce("mean", x, [1], keepdim=True, attributes=attributes)
    scale = g.map("math.rsqrt", g.reduce("var", x, [1], keepdim=True))
    normal = g.map("arith.mulf", g.map("arith.subf", x, g.broadcast(mean, shape)), g.broadcast(scale, shape))
    return g.text(g.map("arith.mulf", normal, weight), x, mean)


def rms_norm(shape, element="bf16", weights="bf16", attributes="", hidden=(), padded=False):
    """With one reduction, nothing but the loop's barrier lies between two uses of its shared memory."""
    g = Graph(hidden=hidden)

    def widened(x, kind):
        return x if kind == "f32" else g.cast("extf", x, "f32")

    x = g.argument([shape[0], shape[1] - 8] if padded else shape, element)
    x = widened(g.pad(x, [(0, 0), (8, 0)]) if padded else x, element)
    weight = g.broadcast(widened(g.argument(shape[1:], weights), weights), shape)
    mean = g.reduce("mean", g.map("arith.mulf", x, x), [1], keepdim=True, attributes=attributes)
    y = g.map("arith.mulf", g.map("arith.mulf", x, g.broadcast(g.map("math.rsqrt", mean), shape)), weight)
    return g.text(y if element == "f32" else g.cast("truncf", y, element))
