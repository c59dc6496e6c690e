"""Compiled functions, and a Hugging Face Trainer with a loader's worker and a callback."""

import tempfile
import time

import torch
from puppet import serve

x, w = torch.ones(64, 64), torch.ones(64, 64)


def function(x, w):
    y = x @ w  # @product
    return y.sin().cos()  # @fused


compiled = torch.compile(function)
graph = torch.compile(lambda x: x.tanh(), backend="eager")


def run_compiled():
    compiled(x, w)
    graph(x)  # @graph


def prepare_trainer():
    import transformers

    class Pause(transformers.TrainerCallback):
        def on_step_end(self, *_, **__):
            time.sleep(0.01)  # @callback

    config = transformers.BertConfig(
        vocab_size=99, hidden_size=256, num_hidden_layers=2, num_attention_heads=2
    )
    data = [{"input_ids": torch.ones(64, dtype=torch.long), "labels": 1}] * 160
    global trainer
    with tempfile.TemporaryDirectory() as folder:
        quiet = {"report_to": [], "disable_tqdm": True, "save_strategy": "no", "use_cpu": True}
        options = transformers.TrainingArguments(
            folder, num_train_epochs=1, dataloader_num_workers=1, **quiet
        )
    model = transformers.BertForSequenceClassification(config)
    trainer = transformers.Trainer(model, options, train_dataset=data, callbacks=[Pause()])
    trainer.remove_callback(transformers.PrinterCallback)


def run_trainer():
    trainer.train()  # @train


serve(globals())
