"""From a JAX function to a `Graph`: each array becomes an array of node numbers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal

from steadyhand.errors import InputError
from steadyhand.plants.graph import OPERATIONS, Builder, Graph

_REARRANGING = {
    *(
        "broadcast_in_dim",
        "concatenate",
        "copy",
        "copy_p",
        "dynamic_slice",
        "expand_dims",
        "gather",
    ),
    *("pad", "reshape", "rev", "slice", "split", "squeeze", "stack", "transpose", "unstack"),
    *("dynamic_update_slice", "scatter", "select_n", "tile"),
}
_CALLS = {"jit": "jaxpr", "pjit": "jaxpr", "closed_call": "call_jaxpr"}
_CALLS |= {"custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}
_DERIVED = ("integer_pow", "pow", "tan", "logistic", "rsqrt", "reduce_sum", "dot_general")


@jax.jit
def in_contact(gap: jax.Array) -> jax.Array:
    """min(gap, 0). A model that uses it is certified only while the contact lasts."""
    return jnp.minimum(gap, 0.0)


class _Nodes:
    """An array that depends on the inputs. Arrays that do not are plain NumPy arrays."""

    def __init__(self, numbers: Any) -> None:
        self.numbers = np.asarray(numbers, np.int64)


def trace(function: Callable[..., Any], sizes: Sequence[int]) -> Graph:
    """The graph of a function of vectors of these sizes, with all its outputs flattened."""
    builder = Builder(sum(sizes))
    inputs = [_Nodes(part) for part in np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])]
    with jax.enable_x64():
        try:
            closed = jax.make_jaxpr(function)(*(np.zeros(size) for size in sizes))
        except jax.errors.JAXTypeError as error:
            raise InputError(
                "the model must use jax.numpy, and must not branch on its arguments: "
                + str(error).splitlines()[0]
            ) from None
        outputs = _walk(builder, closed, inputs)
    return builder.graph(
        np.concatenate([_numbers(builder, out).ravel() for out in outputs]).tolist()
    )


def _walk(builder: Builder, closed: Any, inputs: Sequence[Any]) -> list[Any]:
    jaxpr = closed.jaxpr
    known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*closed.consts, *inputs], strict=True))

    def read(variable: Any) -> Any:
        kind = variable.aval.dtype
        return np.asarray(variable.val, kind) if isinstance(variable, Literal) else known[variable]

    for equation in jaxpr.eqns:
        results = _apply(builder, equation, [read(variable) for variable in equation.invars])
        known.update(zip(equation.outvars, results, strict=True))
    return [read(variable) for variable in jaxpr.outvars]


def _apply(builder: Builder, equation: Any, arguments: list[Any]) -> list[Any]:
    name, options = equation.primitive.name, equation.params
    if name in _CALLS and options.get("name") != "in_contact":
        return _walk(builder, options[_CALLS[name]], arguments)
    if not any(isinstance(argument, _Nodes) for argument in arguments):
        return _bind(equation, arguments)
    if name == "convert_element_type" and jnp.issubdtype(options["new_dtype"], jnp.floating):
        return arguments
    if name in _REARRANGING:
        # Node numbers move exactly as values do, so the primitive itself rearranges them.
        moved = [
            _numbers(builder, argument).astype(variable.aval.dtype)
            if jnp.issubdtype(variable.aval.dtype, jnp.floating)
            else argument
            for argument, variable in zip(arguments, equation.invars, strict=True)
        ]
        results = _bind(equation, moved)
        if any(np.isnan(result).any() for result in results):
            raise InputError("the model indexes an array outside its bounds")
        return [_Nodes(result) for result in results]
    name = "in_contact" if name in _CALLS else name
    return [_Nodes(_arithmetic(builder, name, options, arguments))]


def _arithmetic(builder: Builder, name: str, options: Any, arguments: list[Any]) -> np.ndarray:
    def each(operation: str, *arrays: Any) -> np.ndarray:
        return np.vectorize(lambda *a: builder.apply(operation, *a), otypes=[int])(*arrays)

    def power(base: np.ndarray, exponent: Any) -> np.ndarray:
        return np.vectorize(builder.power, otypes=[int])(base, exponent)

    def total(array: np.ndarray, axes: Sequence[int]) -> np.ndarray:
        array = np.moveaxis(array, list(axes), list(range(len(axes))))
        terms = array.reshape(-1, *array.shape[len(axes) :])
        return reduce(lambda a, b: each("add", a, b), terms)

    first, *others = (_numbers(builder, argument) for argument in arguments)
    if name in OPERATIONS:
        return each(name, first, *others)
    if name in ("integer_pow", "rsqrt"):
        return power(first, options.get("y", -0.5))
    if name == "pow" and not isinstance(arguments[1], _Nodes):
        return power(first, np.asarray(arguments[1], float))
    if name == "pow":
        return each("exp", each("mul", others[0], each("log", first)))
    if name == "tan":
        return each("div", each("sin", first), each("cos", first))
    if name == "logistic":
        return power(each("add", builder.constant(1), each("exp", each("neg", first))), -1)
    if name == "reduce_sum":
        return total(first, options["axes"])
    if name == "dot_general" and not options["dimension_numbers"][1][0]:
        (left, right), _ = options["dimension_numbers"]
        a = np.moveaxis(first, left, range(len(left)))
        b = np.moveaxis(others[0], right, range(len(right)))
        a_free, b_free = a.ndim - len(left), b.ndim - len(right)
        b = np.expand_dims(b, tuple(range(len(right), len(right) + a_free)))
        return total(each("mul", a.reshape(a.shape + (1,) * b_free), b), range(len(left)))
    raise InputError(
        f"the model uses the operation {name!r}, whose slope cannot be bounded here. It may index "
        f"and reshape arrays, and use: {', '.join([*OPERATIONS, *_DERIVED])}"
    )


def _bind(equation: Any, arguments: list[Any]) -> list[np.ndarray]:
    results = equation.primitive.bind(*arguments, **equation.params)
    return [np.asarray(r) for r in (results if equation.primitive.multiple_results else [results])]


def _numbers(builder: Builder, value: Any) -> np.ndarray:
    if isinstance(value, _Nodes):
        return value.numbers
    return np.vectorize(builder.constant, otypes=[int])(np.asarray(value, float))
