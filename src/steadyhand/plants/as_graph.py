"""Either kind of model as one graph."""

from __future__ import annotations

import numpy as np

from steadyhand.plants.graph import Builder, Graph
from steadyhand.plants.models import Model, NonlinearModel


def graph_of(model: Model) -> tuple[Graph, np.ndarray]:
    """From (x, u, the factors) to (x' or the next x, y); and the operating point's (x, u, y)."""
    if isinstance(model, NonlinearModel):
        return model.graph, model.point
    (n, m, p), named = model.shape, len(model.parameters)
    uncertain = np.argwhere(model.error)
    build = Builder(n + m + named + len(uncertain))
    values = list(range(n + m, n + m + named))
    for node in model.formulas.nodes:
        arguments = [values[index] for index in node.arguments]
        values.append(
            build.apply(node.operation, *arguments) if arguments else build.constant(node.constant)
        )
    entries = [(*at, build.constant(model.nominal[*at])) for at in np.argwhere(model.nominal)]
    entries += [
        (*at, values[k]) for at, k in zip(model.positions, model.formulas.outputs, strict=True)
    ]
    entries += [(*at, k) for k, at in enumerate(uncertain, n + m + named)]
    rows = [build.constant(0)] * (n + p)
    for row, column, entry in entries:
        rows[row] = build.apply("add", rows[row], build.apply("mul", entry, column))
    return build.graph(rows), np.zeros(n + m + p)
