"""Where things are in the checkout."""

from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
DATA = REPOSITORY / "tests" / "data"
DOCS = REPOSITORY / "docs"
PROGRAMS = REPOSITORY / "tests" / "programs"
ENVIRONMENTS = (REPOSITORY / ".pythons").resolve()
