"""A job with made-up credentials everywhere. Each has `quokka` in it; so has this docstring."""

import sys
import time

import torch

DATABASE_PASSWORD = "quokka-1"
UNNAMED = "quokka-2"


def never_called():
    return "quokka-3"


def wait(**settings):
    time.sleep(0.1)


def train(api_key="quokka-4"):
    """quokka-5"""
    url = "postgresql://me:quokka-6@db/runs"  # quokka-7
    with torch.profiler.record_function("fetch " + url):
        wait(max_tokens=512, hf_token="quokka-8")  # @wait
        torch.ones(2).sum()
    try:
        torch.device("password=" + DATABASE_PASSWORD)
    except RuntimeError as error:
        assert DATABASE_PASSWORD in str(error)


train()
wait(secret="quokka-9", arguments=sys.argv)  # quokka-10
