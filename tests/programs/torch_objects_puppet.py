"""objects_puppet.py, with torch imported."""

import torch  # noqa: F401, I001
import objects_puppet  # noqa: F401
