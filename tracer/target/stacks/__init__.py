"""Where every thread is now, with Python and native frames merged. The target is never paused."""

from tracer.target.stacks.model import ProcessStacks, StackFrame, ThreadStack
from tracer.target.stacks.take import snapshot

__all__ = ["ProcessStacks", "StackFrame", "ThreadStack", "snapshot"]
