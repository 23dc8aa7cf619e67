"""How much input is read. Each limit is far above real use, and keeps a hostile or mistaken file cheap to refuse."""

from dataclasses import dataclass

MIB = 2**20

MAX_BYTES = 128 * MIB
"""Of all files together. `kubectl get nodes -o yaml` writes about 12 KiB a node, so 60 MiB at Kubernetes' limit."""
MAX_ENTRIES = 4_000_000
"""Line breaks and commas in all files together: a bound on the work that is known before parsing."""
MAX_OBJECTS = 100_000
"""Documents and items of Lists, in all files together."""
MAX_VALUES = 400_000
"""Keys and values in one object, with its aliases expanded. The API server stores no object this large."""
MAX_OBJECT_BYTES = 16 * MIB
"""The text of one object. A single value is held three times while it is parsed."""
MAX_REWRITES = 100_000
"""Placeholders in one file, and likewise JSON's surrogate pairs."""
MAX_DEPTH = 100
"""Maps and lists within each other, with aliases expanded."""
MAX_ALIASED_BYTES = 8 * MIB
"""The text that aliases and template parameters stand for, in all files together."""
MAX_ERRORS = 20
"""Of syntax in one file, and likewise keys that one document gives twice."""


@dataclass
class Allowance:
    """What is left of the limits that all files share."""

    size: int = MAX_BYTES
    entries: int = MAX_ENTRIES
    objects: int = MAX_OBJECTS
    aliased: int = MAX_ALIASED_BYTES

    @property
    def spent(self) -> bool:
        return min(self.size, self.entries, self.objects, self.aliased) < 0
