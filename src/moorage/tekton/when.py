"""Whether `when` expressions let a task run, and Tekton's words for why a task is skipped."""

from functools import lru_cache

from moorage.tekton.schema import When
from moorage.tekton.variables import Scope, encode, waits

WHEN_FALSE = "When Expressions evaluated to false"
PARENT_SKIPPED = "Parent Tasks were skipped"
RESULTS_MISSING = "Results were missing"
EMPTY_MATRIX = "Matrix Parameters have an empty array"


def substituted(when: When, scope: Scope) -> When:
    whole = scope.whole(when.input)
    text = encode(whole).decode() if isinstance(whole, list) else scope.text(when.input)
    return When(text, when.operator, scope.items(when.values), scope.text(when.cel))


def allows(expressions: list[When]) -> bool | None:
    """None while it depends on another task. Raises ValueError for CEL that gives no boolean."""
    verdicts = [_holds(when) for when in expressions]
    return False if False in verdicts else None if None in verdicts else True


def _holds(when: When) -> bool | None:
    if when.cel:
        return None if waits(when.cel) else _evaluate(when.cel)
    if waits(when.input):
        return None if when.values else when.operator != "in"
    if when.input in when.values:
        return when.operator == "in"
    return None if any(map(waits, when.values)) else when.operator != "in"


@lru_cache(maxsize=1024)
def _evaluate(expression: str) -> bool | None:
    try:
        from cel_expr_python import cel  # Slow to import, and seldom needed.
    except ImportError:
        return None  # It is not built for every platform.
    try:
        verdict = cel.NewEnv().compile(expression).eval().value()
    except RuntimeError as error:
        raise ValueError(f"cannot be evaluated: {str(error).splitlines()[0]}") from error
    if not isinstance(verdict, bool):
        raise ValueError("gives neither true nor false")
    return verdict
