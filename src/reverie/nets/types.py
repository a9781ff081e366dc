"""What the arrays that pass through networks are called."""

from collections.abc import Mapping
from typing import Annotated, Any, TypedDict

import jax
from pydantic import BeforeValidator, Field

from reverie.core.arrays import Array

Tensor = jax.Array | Array
"""An array that is NumPy's where it is stored or sent, and JAX's inside compiled code."""

Observation = Mapping[str, Tensor]
"""Preprocessed observations in rows: `image` and `vector`, if any, and in a team `agent`. A policy
may also be given `mask` and `turn`, as `envs.vector.vec_env.conditions` describes them."""

ImageShape = tuple[int, int, int]
Terms = dict[str, jax.Array]  # the parts of a loss, by name


class Layer(TypedDict):
    weights: Array
    bias: Array


Unstored = Annotated[Any, Field(exclude=True), BeforeValidator(lambda _: None)]
"""A field that holds the user's code, which no agent file stores and none can supply."""
