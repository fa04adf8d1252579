"""Trains small neural networks with AdamW (Loshchilov and Hutter 2019), for the optional extra `neural`.

This is the only module that imports JAX and optax. Weights go in and come out as NumPy arrays, so a trained network
can be used and saved without either library.
"""

import os
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from cbandit.core.errors import InputError, RunError

Weights = tuple[NDArray[np.float32], ...]
Array = Any
"""A NumPy or JAX array. A network is written once for both, with `xp` standing for `numpy` or `jax.numpy`."""
Loss = Callable[..., Array]
"""A function of (xp, weights, *batch) that returns a scalar."""


class Descent(NamedTuple):
    """A network's weights, with the optimiser state that AdamW needs to train them further."""

    weights: Weights
    first_moments: Weights
    second_moments: Weights
    steps: int

    @classmethod
    def start(cls, weights: Weights) -> Self:
        zeros = tuple(map(np.zeros_like, weights))
        return cls(weights, zeros, zeros, 0)


def initial_weights(sizes: list[int], rng: np.random.Generator) -> Weights:
    """Draw a matrix and a bias for each layer in turn, uniformly within ±1 / √inputs.

    The last layer is zero, so a new network predicts zeros.
    """
    weights = []
    for inputs, outputs in pairwise(sizes[:-1]):
        bound = max(inputs, 1) ** -0.5
        weights += [rng.uniform(-bound, bound, (inputs, outputs)), rng.uniform(-bound, bound, outputs)]
    weights += [np.zeros(sizes[-2:]), np.zeros(sizes[-1])]
    return tuple(part.astype(np.float32) for part in weights)


def last_hidden_layer(xp: Any, weights: tuple[Array, ...], x: Array) -> Array:
    """Pass `x` through every layer but the last, with ReLU activations."""
    for matrix, bias in zip(weights[:-2:2], weights[1:-2:2], strict=True):
        x = xp.maximum(x @ matrix + bias, 0)
    return x


def require_extra(user: str) -> None:
    """Raise InputError unless JAX and optax are installed. `user` names what needs them, for the message."""
    if not (find_spec("jax") and find_spec("optax")):
        raise InputError(
            f"{user} needs JAX and optax, which come with the extra `neural`. Install it with: "
            'pip install "cbandit[neural]"'
        )


def require_training() -> None:
    """Raise unless this process can train: JAX must be installed, and must not have been started before a fork."""
    if not _start_jax.cache_info().currsize:
        require_extra("Training a network")
    elif _start_jax()[0] != os.getpid():
        raise RunError(
            "this process was forked after its parent had trained a network, and JAX would hang in it. "
            "Start processes with multiprocessing's `spawn` or `forkserver`, or fork before training."
        )


def descend(loss: Loss, state: Descent, batches: tuple[Array, ...], rate: float, decay: float) -> Descent:
    """Take one step of AdamW for each entry along the first axis of `batches`.

    `rate` is the learning rate and `decay` the weight decay. Each new loss or shape is compiled afresh.
    """
    require_training()
    _, run = _start_jax()
    *arrays, steps = run(loss, state._replace(steps=np.int32(state.steps)), batches, rate, decay)  # type: ignore[arg-type]
    weights, first, second = (tuple(map(np.asarray, part)) for part in arrays)
    return Descent(weights, first, second, int(steps))


@cache
def _start_jax() -> tuple[int, Callable[..., Descent]]:
    """Start JAX on one CPU thread. Returns the id of the process that did so, and the compiled training loop."""
    import jax
    import optax

    # XLA sizes its thread pool from this variable when it starts, and ignores OMP_NUM_THREADS.
    previous_setting = os.environ.get("PJRT_NPROC")
    os.environ["PJRT_NPROC"] = "1"
    try:
        cpu = jax.devices("cpu")[0]
    finally:
        del os.environ["PJRT_NPROC"]
        if previous_setting is not None:
            os.environ["PJRT_NPROC"] = previous_setting

    def steps(loss: Loss, state: Descent, batches: tuple[Array, ...], rate: Array, decay: Array) -> Descent:
        def step(state: Descent, batch: tuple[Array, ...]) -> tuple[Descent, None]:
            gradient = jax.grad(loss, argnums=1)(jax.numpy, state.weights, *batch)
            moments = optax.ScaleByAdamState(state.steps, state.first_moments, state.second_moments)
            direction, moments = optax.scale_by_adam().update(gradient, moments)
            weights = jax.tree.map(lambda w, u: w - rate * (u + decay * w), state.weights, direction)
            return Descent(weights, moments.mu, moments.nu, moments.count), None

        return jax.lax.scan(step, state, batches)[0]

    compiled = jax.jit(steps, static_argnums=0)

    def run(*arguments: Any) -> Any:
        with jax.default_device(cpu):
            return compiled(*arguments)

    return os.getpid(), run
