"""Run the CUDA build of torch on the test double: the arguments are Python's."""

import subprocess
import sys
import tempfile
from pathlib import Path

from tests.cuda.double import CudaDouble

with tempfile.TemporaryDirectory() as folder:
    sys.exit(subprocess.call(CudaDouble(Path(folder)).command(*sys.argv[1:])))
