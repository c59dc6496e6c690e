"""Runs one check, and appends each result to a file as it comes."""

import importlib
import json
import sys
from pathlib import Path

from tests.gpu_kit.kit import Kit

name, folder, job_python, double_log = sys.argv[1:]
kit = Kit(Path(folder), job_python, Path(double_log) if double_log else None)
with open(kit.folder / "results.jsonl", "w", buffering=1) as results:
    for result in importlib.import_module(f"tests.gpu_kit.checks.{name}").check(kit):
        results.write(json.dumps(result) + "\n")
