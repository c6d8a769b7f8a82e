"""From a JAX function to a `Graph`: its primitives are run on symbols, and the result checked."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from inspect import signature
from typing import Any

import jax
import jax.numpy as jnp
import msgspec
import numpy as np
from jax.extend.core import Literal, Primitive, subjaxprs
from jax.interpreters import ad, batching, mlir

from steadyhand.errors import InputError
from steadyhand.plants import elementary, elimination
from steadyhand.plants.graph import Graph
from steadyhand.plants.intervals import Interval, point
from steadyhand.plants.recording import Samples, graph_of
from steadyhand.plants.symbol import Symbol, operand
from steadyhand.plants.tape import Tape, is_slots

_REARRANGING = {"broadcast_in_dim", "concatenate", "copy", "dynamic_slice", "gather", "pad"}
_REARRANGING |= {"reshape", "rev", "slice", "split", "squeeze", "stack", "transpose", "unstack"}
_REARRANGING |= {"dynamic_update_slice", "scatter", "select_n", "stop_gradient", "tile"}
# A custom derivative is never read: the bounds are of what the function computes.
_CALLS = {"jit": "jaxpr"} | dict.fromkeys(
    ("closed_call", "custom_jvp_call", "custom_vjp_call"), "call_jaxpr"
)
_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide},
    **{"neg": np.negative, "pow": np.pow, "square": np.square},
    **{"min": np.minimum, "max": np.maximum},
    **elementary.UNARY,
    "add_any": np.add,
    "clamp": lambda low, x, high: elementary.clip(x, low, high),
    "logistic": lambda x: 1 / (1 + np.exp(-x)),
    "rsqrt": lambda x: x**-0.5,
    "log1p": lambda x: np.log(1 + x),
    "expm1": lambda x: np.exp(x) - 1,
    "exp2": lambda x: np.exp(np.log(2) * x),
}
_REDUCING = {"reduce_prod": np.multiply, "reduce_max": np.maximum, "reduce_min": np.minimum}
_LINEAR = ("cumsum", "scatter-add", "scatter-sub")
# JAX writes these with comparisons, against overflow.
_GUARDED: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {
    "hypot": (jnp.hypot, elementary.hypot),
    "softplus": (jax.nn.softplus, lambda x: np.log(1 + np.exp(x))),
}
_COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne", "sign")

# A primitive of its own, so that no function of the user's can pass for it.
_CONTACT = Primitive("in_contact")
_CONTACT.def_impl(lambda gap: jnp.minimum(gap, 0.0))
_CONTACT.def_abstract_eval(lambda gap: gap)
mlir.register_lowering(_CONTACT, mlir.lower_fun(_CONTACT.impl, multiple_results=False))
ad.defjvp(_CONTACT, lambda change, gap: change * (gap < 0))
batching.defvectorized(_CONTACT)


def in_contact(gap: jax.typing.ArrayLike) -> jax.Array:
    """min(gap, 0). A model that uses it is certified only while the contact lasts."""
    return _CONTACT.bind(jnp.asarray(gap, float))


def trace(function: Callable[[jax.Array], jax.Array], points: np.ndarray) -> Graph:
    """The graph of a function from one vector to another, checked near each row of `points`."""
    samples = Samples(points)
    with jax.enable_x64(), np.errstate(all="ignore"):
        try:
            closed = jax.make_jaxpr(function)(points[0])
        except jax.errors.JAXTypeError as error:
            raise InputError(
                "the model must use jax.numpy, and must not branch on its arguments: "
                + str(error).splitlines()[0]
            ) from None
        graph = graph_of(samples.inputs, _walk(samples, closed, [samples.inputs]))
        _compare(graph, function, points, np.finfo("f" if _is_single(closed.jaxpr) else "d"))
    return graph


def _compare(graph: Graph, function: Callable, points: np.ndarray, floats: np.finfo) -> None:
    """That the values agree, and that the Jacobian's bounds hold the function's own secants.

    By the mean value theorem f(b) - f(a) lies in J([a, b]) (b - a), at a kink too.
    """
    ends = points, points + 1e-4 * (np.roll(points, 1, axis=0) - points)
    outputs, count = range(len(graph.outputs)), len(points)
    true = np.asarray(jax.vmap(function)(np.vstack(ends))).T
    if not np.isfinite(true[:, 0]).all():
        raise InputError("the model is undefined at its operating point")
    inputs = np.vstack(ends).T
    traced = np.array([value + 0 * inputs[0] for value in graph.evaluate(np, list(inputs))])
    # Outward rounding at a point shows how far the rounding of this arithmetic can reach.
    rounding = [y.radius + 0 * inputs[0] for y, _ in graph.bound([*map(point, inputs)], outputs)]
    slack = 100 * floats.eps * (np.array(rounding) / np.finfo(float).eps + abs(true))
    slack += np.sqrt(floats.tiny)
    _require_same("value", abs(traced - true) > slack, inputs)

    box = [Interval(*pair) for pair in np.sort(ends, axis=0).transpose(2, 0, 1)]
    changes = graph.bound(box, outputs, [point(step) for step in (ends[1] - ends[0]).T])
    error = true[:, count:] - true[:, :count]
    for row, (_, change) in enumerate(changes):
        error[row] = abs(error[row] - change.centre) - change.radius if change else abs(error[row])
    # Out of contact the bounds make no claim.
    gaps = tuple(node.arguments[0] for node in graph.nodes if node.operation == "in_contact")
    for gap, _ in msgspec.structs.replace(graph, outputs=gaps).bound(box, range(len(gaps))):
        error *= gap.high < 0
    _require_same("slope", error > slack[:, count:] + slack[:, :count], inputs)


def _require_same(what: str, differs: np.ndarray, inputs: np.ndarray) -> None:
    for output, at in np.argwhere(differs)[:1]:
        raise InputError(
            f"the traced model is not the function: the {what} of output {output} differs at "
            f"(x, u, parameters) = {np.array2string(inputs[:, at], precision=4)}. The function "
            "must depend on its arguments alone, and use only the listed operations"
        )


def _is_single(jaxpr: Any) -> bool:
    """Whether it computes anything in float32. The graph is of the exact arithmetic."""
    kinds = [variable.aval.dtype for equation in jaxpr.eqns for variable in equation.outvars]
    return np.float32 in kinds or any(map(_is_single, subjaxprs(jaxpr)))


def _walk(samples: Samples, closed: Any, inputs: Sequence[Any]) -> list[Any]:
    """What depends on the inputs is a `Symbol`. The rest are plain arrays."""
    jaxpr, tape = closed.jaxpr, samples.tape
    known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*closed.consts, *inputs], strict=True))

    def read(variable: Any) -> Any:
        value = variable.val if isinstance(variable, Literal) else known[variable]
        if isinstance(value, Symbol) and is_slots(values := tape.folded(value.slots)):
            return value
        return np.asarray(values if isinstance(value, Symbol) else value, variable.aval.dtype)

    for equation in jaxpr.eqns:
        results = _apply(samples, equation, [read(variable) for variable in equation.invars])
        known.update(zip(equation.outvars, results, strict=True))
    return [read(variable) for variable in jaxpr.outvars]


def _apply(samples: Samples, equation: Any, arguments: list[Any]) -> list[Any]:
    name, options, tape = equation.primitive.name, equation.params, samples.tape
    if name == "jit" and _is_guarded(options):
        return [_GUARDED[options["name"]][1](*arguments)]
    if name in _CALLS:
        return _walk(samples, options[_CALLS[name]], arguments)
    if not any(isinstance(argument, Symbol) for argument in arguments):
        return _bind(equation, arguments)
    if name == "custom_linear_solve":  # its value is that of its `solve`, on that one's constants
        ends = np.cumsum(options["const_lengths"])
        own = arguments[ends[1] : ends[2]] + arguments[ends[3] :]
        return _walk(samples, options["jaxprs"].solve, own)
    if name == "scatter" and options["update_jaxpr"] is not None:
        name = "at[].apply"
    if name in _REARRANGING:
        return _rearranged(tape, equation, arguments)
    if name in _LINEAR:
        return [_linear(tape, equation, arguments)]
    first, *others = (x if isinstance(x, Symbol) else operand(x) for x in arguments)
    if equation.primitive is _CONTACT:
        return [Symbol(tape, tape.elementwise("in_contact", operand(first)))]
    if name in _ELEMENTWISE:
        return [_ELEMENTWISE[name](first, *others)]
    if name in _REDUCING:
        terms = _gathered(first, options["axes"])
        return [reduce(_REDUCING[name], (terms[..., k] for k in range(terms.shape[-1])))]
    match name:
        case "convert_element_type" if options["new_dtype"] in (np.float32, np.float64):
            return [first]
        case "integer_pow":
            return [first ** options["y"]]
        case "atan2":
            ahead = (samples.of(others) > 0).all()
            return [(elementary.atan2_ahead if ahead else elementary.atan2)(first, *others)]
        case "reduce_sum":
            return [_gathered(first, options["axes"]).sum(axis=-1)]
        case "dot_general":
            return [_product(first, others[0], *options["dimension_numbers"])]
        case "lu":
            return list(elimination.lu(samples, first))
        case "cholesky":
            return [elimination.cholesky(samples, first)]
        case "triangular_solve":
            return [_triangular(samples, first, others[0], options)]
    if name in _COMPARISONS:
        raise InputError(
            f"the model switches on its arguments (the operation {name!r}), and a jump has no "
            "slope. Write a kink with minimum, maximum, clip or abs, and a sign as tanh(x / width)"
        )
    raise InputError(
        f"the model uses the operation {name!r}, whose slope cannot be bounded here. It may index, "
        "reshape, sum, multiply and solve with arrays, and use: "
        + ", ".join([*_ELEMENTWISE, "atan2", *_GUARDED])
    )


def _is_guarded(call: Mapping[str, Any]) -> bool:
    """Whether it is JAX's own function of that name. A user's may be called the same."""
    if call["name"] not in _GUARDED:
        return False
    function, _ = _GUARDED[call["name"]]
    arguments = call["jaxpr"].in_avals
    if len(arguments) != len(signature(function).parameters):
        return False
    return str(jax.make_jaxpr(function)(*arguments).eqns[-1].params["jaxpr"]) == str(call["jaxpr"])


def _gathered(array: Any, axes: Sequence[int], batch: Sequence[int] = ()) -> Any:
    """With these axes joined into one, the last, and those of the batch first."""
    free = [*batch, *(axis for axis in range(array.ndim) if axis not in (*axes, *batch))]
    return array.transpose(*free, *axes).reshape(*(array.shape[axis] for axis in free), -1)


def _product(left: Any, right: Any, summed: Sequence[Any], batch: Sequence[Any]) -> Any:
    a, b = map(_gathered, (left, right), summed, batch)
    shared = len(batch[0])
    wide = a.reshape(*a.shape[:-1], *[1] * (b.ndim - shared - 1), -1)
    tall = b.reshape(*b.shape[:shared], *[1] * (a.ndim - shared - 1), *b.shape[shared:])
    return (wide * tall).sum(axis=-1)


def _triangular(samples: Samples, a: Any, b: Any, options: Mapping[str, Any]) -> Any:
    # X A = B is A' X' = B'.
    turned = options["transpose_a"] == options["left_side"]
    lower, unit = options["lower"] != turned, options["unit_diagonal"]
    if b.ndim > 2:
        raise InputError("the model may solve with one matrix at a time, not with a stack of them")
    right = b if options["left_side"] else b.T
    result = elimination.substitute(samples, a.T if turned else a, right, lower, unit)
    return result if options["left_side"] else result.T


def _linear(tape: Tape, equation: Any, arguments: list[Any]) -> Symbol:
    """A primitive that is linear in its real arguments is a product with its own Jacobian."""
    real = [i for i, v in enumerate(equation.invars) if jnp.issubdtype(v.aval.dtype, jnp.floating)]
    origin = [
        np.zeros(v.aval.shape, v.aval.dtype) if i in real else arguments[i]
        for i, v in enumerate(equation.invars)
    ]
    slopes = jax.jacfwd(partial(equation.primitive.bind, **equation.params), real)(*origin)
    shape = equation.outvars[0].aval.shape
    matrix = np.hstack([np.reshape(slope, (int(np.prod(shape)), -1)) for slope in slopes])
    flat = Symbol(tape, np.concatenate([tape.slots(operand(arguments[i])).ravel() for i in real]))
    return (flat @ matrix.T).reshape(shape)


def _rearranged(tape: Tape, equation: Any, arguments: list[Any]) -> list[Symbol]:
    """Slot numbers move exactly as values do, so the primitive itself rearranges them."""
    numbers = [
        tape.slots(operand(argument)).astype(variable.aval.dtype)
        if jnp.issubdtype(variable.aval.dtype, jnp.floating)
        else argument
        for argument, variable in zip(arguments, equation.invars, strict=True)
    ]
    changes, fill = {}, equation.params.get("fill_value")
    if fill is not None and np.isfinite(fill):
        changes["fill_value"] = float(tape.slots(operand(fill)))
    results = _bind(equation, numbers, **changes)
    if not all(np.isfinite(result).all() for result in results):
        raise InputError("the model indexes an array outside its bounds")
    return [Symbol(tape, result.astype(np.int64)) for result in results]


def _bind(equation: Any, arguments: list[Any], **changes: float) -> list[np.ndarray]:
    results = equation.primitive.bind(*arguments, **equation.params | changes)
    return [np.asarray(r) for r in (results if equation.primitive.multiple_results else [results])]
