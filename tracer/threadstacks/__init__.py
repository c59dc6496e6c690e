"""Where every thread is now, with Python and native frames merged. The target is never paused."""

from tracer.threadstacks.model import ProcessStacks, StackFrame, ThreadStack
from tracer.threadstacks.take import snapshot
from tracer.threadstacks.view import as_json, render

__all__ = ["ProcessStacks", "StackFrame", "ThreadStack", "as_json", "render", "snapshot"]
