"""Force neurons to write against their output vectors."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np

from bias_audit.model.activations import by_layer
from bias_audit.model.anatomy import Anatomy


@contextmanager
def steering(anatomy: Anatomy, neurons: np.ndarray, factor: float) -> Iterator[None]:
    """At every position, each neuron's activation becomes `-factor * |activation|`."""
    with ExitStack() as hooks:
        for layer, indices in by_layer(neurons).items():
            hooks.enter_context(anatomy.neurons(layer).editing(indices, lambda fired: -factor * fired.abs()))
        yield


def random_others(anatomy: Anatomy, neurons: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """In each layer as many neurons as these, and none of them."""
    drawn = []
    for layer, indices in by_layer(neurons).items():
        others = np.setdiff1d(np.arange(anatomy.neurons(layer).count), indices)
        drawn += [(layer, index) for index in generator.permutation(others)[: len(indices)]]
    return np.array(drawn, dtype=int).reshape(-1, 2)
