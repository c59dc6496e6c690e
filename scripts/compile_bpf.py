"""Compile probes/bpf with bcc, into the file that ships with the package."""

from tracer.capture.loader.compiled import SHIPPED
from tracer.capture.loader.compiler import compile_programs

SHIPPED.write_bytes(compile_programs())
print(f"Wrote {SHIPPED}")
