"""How much a call tree shows."""

from dataclasses import dataclass

STAGES, MODULES, OPERATORS, SYMBOLS = range(4)


@dataclass(frozen=True)
class Verbosity:
    level: int = OPERATORS
    max_py_stack_depth: int = 2
    only_user_py_stack: bool = True
    op_repr_with_py_stack: bool = False
    ranks: frozenset[int] | None = None  # None for all
