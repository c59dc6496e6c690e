"""A Python process whose objects the test builds and changes."""

import contextlib
import json
import textwrap

from tests.programs.stacks_harness import program, started
from tracer.target.cpython.interpreter import find_interpreter
from tracer.target.cpython.object_paths import ObjectPaths
from tracer.target.cpython.object_tree import Instance
from tracer.target.cpython.objects import ObjectReader
from tracer.target.cpython.stamps import StampLayout, read_stamps
from tracer.target.libraries import Libraries


class Puppet:
    def __init__(self, job):
        self.job = job
        libraries = Libraries(job.process)
        libraries.refresh()
        self.interpreter = find_interpreter(job.process, libraries)
        self._stamps = StampLayout.of(self.interpreter, witness=1)  # `_parameters`
        self.reset()

    def reset(self):
        """Begin again, with no objects and with readers that have seen none."""
        self._ask("reset", "")
        self.reader = ObjectReader(self.job.process, self.interpreter)
        self.namer = ObjectPaths(
            self.job.process, self.interpreter, "_modules", stamps=self._stamps
        )

    def run(self, code):
        self._ask("exec", textwrap.dedent(code))

    def value(self, expression):
        return self._ask("eval", expression)

    def chain(self, objects):
        return [Instance(*one) for one in self.value(f"chain({objects})")]

    def stamped(self, objects):
        """The chain as the kernel would report it at this moment."""
        chain = self.chain(objects)
        addresses = [one.address for one in chain]
        stamps = read_stamps(self.job.process, self.interpreter, self._stamps, addresses)
        return [one._replace(stamp=stamp) for one, stamp in zip(chain, stamps, strict=True)]

    def paths(self, objects):
        return self.namer.paths(self.chain(objects))

    def _ask(self, mode, code):
        print(json.dumps([mode, code]), file=self.job.child.stdin, flush=True)
        return json.loads(self.job.child.stdout.readline())


@contextlib.contextmanager
def puppet_on(python, script="objects_puppet.py"):
    with started(python, program(script)) as job:
        yield Puppet(job)
