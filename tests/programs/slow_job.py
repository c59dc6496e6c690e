"""Jobs of realistic size: some with one known fault, and five healthy ones."""

import itertools
import json
import os
import random
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import torch
from puppet import serve
from torch import nn
from torch.profiler import record_function

torch.set_num_threads(1)
chance = random.Random(0)
stamps = []


def repeat(step, path):
    step()
    print("null", flush=True)
    while not os.path.exists(path):
        step()


def trainer(path):
    """Every 20th step of a Hugging Face Trainer dumps weights in a callback."""
    import transformers as hf

    class Sentences(torch.utils.data.Dataset):
        def __len__(self):
            return 10**6

        def __getitem__(self, index):
            time.sleep(0.002)
            return {"input_ids": torch.randint(1000, (32,)), "labels": index % 2}

    class Dump(hf.TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            if state.global_step == 1:
                print("null", flush=True)
            if state.global_step % 20 == 0:
                json.dumps(weights.tolist())  # @dump
            control.should_training_stop = os.path.exists(path)

    sizes = {"hidden_size": 128, "intermediate_size": 512, "vocab_size": 1000}
    config = hf.BertConfig(num_hidden_layers=2, num_attention_heads=2, **sizes)
    weights = torch.rand(300_000)
    with tempfile.TemporaryDirectory() as folder:
        quiet = {"save_strategy": "no", "logging_strategy": "no", "report_to": []}
        arguments = hf.TrainingArguments(folder, use_cpu=True, disable_tqdm=True, **quiet)
        model = hf.BertForSequenceClassification(config)
        loop = hf.Trainer(model, arguments, train_dataset=Sentences(), callbacks=[Dump()])
        loop.remove_callback(hf.PrinterCallback)
        loop.train()


def server(path, refresh_s=0):
    """Every 10th request holds the model's lock for that long."""
    model, batch = nn.Linear(256, 256).requires_grad_(False), torch.ones(256, 256)
    lock, served = threading.Lock(), itertools.count(1)

    def refresh():
        time.sleep(refresh_s)  # @refresh

    def handle():
        with record_function("request"):  # noqa: SIM117
            with lock:  # @lock
                if next(served) % 10 == 0:
                    refresh()
                model(batch)

    with ThreadPoolExecutor(8) as pool:
        repeat(lambda: (pool.submit(handle), time.sleep(0.1)), path)


def locked_server(path):
    server(path, refresh_s=0.6)


def long_operator(path):
    rnn, sequence = nn.GRU(16, 16).requires_grad_(False), torch.ones(400, 1, 16)

    def turn():
        stamps.append(time.time_ns())
        rnn(sequence)  # @gru

    repeat(turn, path)


def one_batch(path, batches=1):
    net = nn.Sequential(nn.Linear(256, 512), nn.ReLU(), nn.Linear(512, 10))
    sgd = torch.optim.SGD(net.parameters(), 0.01)
    x, y = torch.randn(512, 256), torch.randint(10, (512,))

    def step():
        for _ in range(batches):
            nn.functional.cross_entropy(net(x), y).backward()  # @batch
        stamps.append(time.time_ns())
        sgd.step()
        sgd.zero_grad()

    repeat(step, path)


def four_batches(path):
    one_batch(path, 4)


def train(net, batches, path):
    adam = torch.optim.Adam(net.parameters())

    def step():
        adam.zero_grad()
        net(next(batches)).square().mean().backward()
        nn.utils.clip_grad_norm_(net.parameters(), 1)
        adam.step()

    repeat(step, path)


def vision(path):
    """With a loader's worker."""
    pictures = torch.randn(1, 3, 32, 32).expand(10**6, -1, -1, -1)
    net = nn.Sequential(nn.Conv2d(3, 32, 3), nn.BatchNorm2d(32), nn.ReLU(), nn.Conv2d(32, 32, 3))
    train(net, iter(torch.utils.data.DataLoader(pictures, 16, num_workers=1)), path)


def varying_lengths(path):
    lengths = (chance.choice([32, 48, 64, 64, 192]) for _ in itertools.count())
    net = nn.TransformerEncoderLayer(128, 4, 512, dropout=0, batch_first=True)
    train(net, (torch.randn(8, length, 128) for length in lengths), path)


def generation(path):
    """Each token takes longer than the one before, until the next prompt."""
    net = nn.TransformerEncoderLayer(256, 4, 512, batch_first=True).eval().requires_grad_(False)
    lengths = itertools.cycle(range(128, 384, 4))
    repeat(lambda: net(torch.ones(1, next(lengths), 256)).argmax(), path)


def run_until(kind, path):
    """Answers once it is running, and again, with the stamps, when the file has appeared."""
    globals()[kind](path)
    return stamps


serve(globals())
