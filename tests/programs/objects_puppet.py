"""Runs each line of its input, a JSON string of code, and answers with the value as JSON."""

import json
import sys
from collections import OrderedDict


def new_names():
    """With a class of its own, since a class remembers which attributes its instances have had."""

    class ModuleDouble:
        """Stores its children as torch.nn.Module does, in either kind of dict by version."""

        def __init__(self, container=dict, /, **children):
            self.training = True
            self._parameters = {}
            self._modules = container(children)

        def __getattr__(self, name):
            return self._modules[name]

    return {"M": ModuleDouble, "OrderedDict": OrderedDict, "chain": chain}


def chain(*objects):
    return [(id(one), id(type(one))) for one in objects]


def serve():
    print("ready", flush=True)
    for line in sys.stdin:
        mode, code = json.loads(line)
        if mode == "reset":
            names, mode = new_names(), "exec"
        print(json.dumps(eval(compile(code, "<test>", mode), names)), flush=True)


serve()
