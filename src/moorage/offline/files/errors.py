"""What is wrong with a file."""

from moorage.model.errors import InputError, Manifest, describe


class FileError(InputError):
    """`line` is 0 where the fault is of the whole file. `obj` is the object that has it, as far as that was read."""

    def __init__(self, file: str, line: int, problem: str, obj: Manifest | None = None) -> None:
        self.file = file
        self.line = line
        self.obj = obj or {}
        self.problem = f"{describe(obj).removesuffix(' (unnamed)')}: {problem}" if obj else problem
        super().__init__(f"{file}:{line}: {self.problem}" if line else f"{file}: {self.problem}")


class UnrelatedError(FileError):
    """Of something in a folder that could not bear on placement, even if it were right."""
