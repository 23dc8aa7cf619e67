"""YAML that is held in a field of an object: Tekton's settings, and what a resolver fetched."""

from functools import lru_cache
from typing import Any

import yaml

from moorage.model.schema.json_text import json_as_yaml
from moorage.model.schema.limits import Allowance
from moorage.model.schema.values import Builder
from moorage.tekton import cost


@lru_cache(maxsize=256)
def load(text: str) -> Any:
    """The first document. Raises ValueError, also for one that is too deep or that aliases make too large."""
    try:
        return next(Builder(json_as_yaml(text.encode()), Allowance(), cost.watch_clock).documents(), None)
    except yaml.YAMLError as error:
        raise ValueError(getattr(error, "problem", None) or "it is not YAML") from error
