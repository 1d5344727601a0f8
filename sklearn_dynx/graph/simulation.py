"""The uncompiled simulation loop, for NumPy arrays and torch tensors."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

type Step = Callable[[Any, Any], tuple[Any, Any]]


def simulate_steps(step: Step, state: Any, inputs: Iterable[Any]) -> Iterator[tuple[Any, Any]]:
    """Yield the state before each of the successive `inputs`, and the outputs that follow it."""
    for current_inputs in inputs:
        next_state, outputs = step(state, current_inputs)
        yield state, outputs
        state = next_state
