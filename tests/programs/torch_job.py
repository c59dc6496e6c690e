"""Calls PyTorch. A comment that begins with @ names its line for the tests."""

import collections
import gc
import os
import threading
import time

import torch
import torch.nn.functional as F
from puppet import serve
from torch.profiler import record_function

torch.set_num_threads(1)
torch.manual_seed(0)
x, weight = torch.ones(1, 2), torch.ones(3, 2)
workloads = {}


def linear(times=1):
    for _ in range(times):
        F.linear(x, weight)  # @linear


def errors_among_collections(count):
    for _ in range(count):
        until = time.monotonic() + 0.1
        while time.monotonic() < until:
            gc.collect(0)
        shape_errors(1)


def shape_errors(count):
    caught = 0
    for _ in range(count):
        try:
            torch.mm(x, x)  # @bad_mm
        except RuntimeError:
            caught += 1
    sorted([x], key=lambda t: sorted([t], key=torch.sin))  # @after_errors (on a deeper C stack)
    return caught


def on_own_lines(threads, times):
    """Thread N calls from line N + 3. Returns the threads' ids."""
    barrier, ids = threading.Barrier(threads), {}

    def run(number):
        source = (
            "def work():\n for _ in range(times):" + "\n" * (number + 1) + "  linear(x, weight)"
        )
        scope = {"times": times, "linear": F.linear, "x": x, "weight": weight}
        exec(compile(source, "<thread>", "exec"), scope)
        ids[number] = threading.get_native_id()
        barrier.wait()
        scope["work"]()

    pool = [threading.Thread(target=run, args=(number,)) for number in range(threads)]
    for thread in pool:
        thread.start()
    for thread in pool:
        thread.join()
    return [ids[number] for number in range(threads)]


def define_custom_operator():
    global library
    library = torch.library.Library("demo", "DEF")
    library.define("twice.plain(Tensor x) -> Tensor")
    library.impl("twice.plain", lambda tensor: tensor * 2, "CPU")  # @custom_body


def boxed():
    torch.ops.aten.cos(x)  # @boxed
    torch.ops.demo.twice(x)  # @custom


def ranges():
    with record_function("outer"):  # @outer_range
        with record_function("шаг 🙂"):
            torch.sin(x)
        torch.cos(x)
    torch.tan(x)


def crossed_ranges():
    first, second = record_function("first"), record_function("second")
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    torch.sin(x)
    second.__exit__(None, None, None)
    torch.cos(x)


def prepare_generation():
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").eval()
    prompt = torch.tensor([[464, 3290, 318]])
    options = {"max_new_tokens": 8, "do_sample": False, "pad_token_id": 0}
    workloads["generation"] = lambda: model.generate(prompt, **options)
    workloads["generation"]()


def prepare_training():
    nn = torch.nn
    model = nn.Sequential(
        *(nn.Conv2d(1, 6, 5), nn.BatchNorm2d(6), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()),
        *(nn.Linear(256, 64), nn.ReLU(), nn.Dropout(), nn.Linear(64, 10)),
    )
    optimizer = torch.optim.Adam(model.parameters())
    images, labels = torch.randn(8, 1, 28, 28), torch.randint(10, (8,))

    def step():
        optimizer.zero_grad()
        F.cross_entropy(model(images), labels).backward()
        optimizer.step()

    workloads["training"] = step
    step()


def work(name):
    workloads[name]()


def profile(name):
    """How often torch.profiler saw each operator."""
    with torch.profiler.profile() as profiler:
        workloads[name]()
    # `events()` would fold an operator into a parent of the same name.
    names = (event.name() for event in profiler.profiler.kineto_results.events())
    return collections.Counter(name for name in names if name.startswith("aten::"))


def export_trace(name, path):
    with torch.profiler.profile(record_shapes=True, with_stack=True) as profiler:
        workloads[name]()
    profiler.export_chrome_trace(path)


def describe_profiled(name):
    """Each operator's tensor shapes, and each backward node with its forward operator."""
    with torch.profiler.profile(record_shapes=True) as profiler:
        workloads[name]()
    events = sorted(profiler.profiler.kineto_results.events(), key=lambda event: event.start_ns())
    kinds = {"float": "float32", "long int": "int64", "double": "float64", "bool": "bool"}
    operators, forward, backward = [], {}, []
    for event in events:
        if event.name().startswith("aten::"):
            inputs = zip(event.shapes(), event.dtypes())
            operators.append([event.name(), [[s, kinds[k]] for s, k in inputs if k in kinds]])
            if not event.fwd_thread_id():
                forward[event.sequence_nr()] = (
                    event.name()
                )  # the last with that number made the node
        elif "evaluate_function" in event.name() and event.sequence_nr() >= 0:
            backward.append([event.name().rpartition(" ")[2], forward[event.sequence_nr()]])
    return {"operators": operators, "backward": backward}


def odd_tensors():
    torch.add(torch.ones(1, 2, 1, 2, 1, 2, 3, dtype=torch.int16), torch.tensor(True))
    torch.sin(torch.ones(4, dtype=torch.bfloat16, device="meta"))
    F.linear(x, weight, None)


def prepare_modules():
    from transformers import GPT2Config, GPT2LMHeadModel

    model = GPT2LMHeadModel(GPT2Config(n_layer=4, n_embd=16, n_head=2, vocab_size=50)).eval()
    workloads["modules"] = lambda: model(torch.tensor([[1, 2, 3]]))
    return {name: type(module).__name__ for name, module in model.named_modules()}


def backward_elsewhere():
    loss = torch.exp(torch.ones(2, requires_grad=True)).sum()  # @forward
    thread = threading.Thread(target=loss.backward)
    thread.start()
    thread.join()


def compile_and_run():
    global compiled
    compiled = torch.compile(lambda tensor: (tensor + 1).relu())
    compiled(x)  # @compile


def run_compiled():
    compiled(x)  # @compiled


class Squares(torch.utils.data.Dataset):
    """A worker repeats its operator until `folder` has a file named after its pid."""

    def __init__(self, folder):
        self.folder = folder

    def __len__(self):
        return 8

    def __getitem__(self, index):
        while True:
            square = torch.square(x)  # @dataset
            if os.path.exists(f"{self.folder}/{os.getpid()}"):
                return square
            time.sleep(0.05)


def epochs(count, method, folder):
    loader = torch.utils.data.DataLoader(
        Squares(folder), num_workers=2, multiprocessing_context=method
    )
    return sum(len(batch) for _ in range(count) for batch in loader)


if __name__ == "__main__":
    serve(globals())
