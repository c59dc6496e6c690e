"""`tracer reach` and `tracer break`, under way."""

import subprocess

from tests.support import processes
from tests.support.harness import TIMEOUT_S, TRACER


class Inquiry:
    def __init__(self, request, *arguments, **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        self.process = processes.start([*TRACER, *arguments], **pipes, text=True, **options)
        self.log = ""
        request.addfinalizer(self._close)

    def wait_for_line(self, start):
        for line in self.process.stderr:
            self.log += line
            if line.startswith(start):
                return self
        raise AssertionError(f"no line starts with {start!r} in:\n{self.log}")

    def type(self, text):
        self.process.stdin.write(text)
        self.process.stdin.flush()

    def finish(self, status=0):
        """Its output."""
        self.process.stdin.close()
        output = self.process.stdout.read()
        self.log += self.process.stderr.read()
        assert self.process.wait(TIMEOUT_S) == status, self.log
        assert "Traceback" not in self.log, self.log
        return output

    def _close(self):
        self.process.kill()
        with self.process:
            pass
