"""A program with settings of its own, which calls the library and prints, as JSON, what each call changed.

Usage: calling_program.py FOLDER CALL...
"""

import csv
import gc
import json
import locale
import logging
import os
import random
import signal
import socket
import sys
import threading
import warnings
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageFile

import duoscope

LOGGERS = ["", "ray", "ray.tune", "ray.train", "mlflow", "alembic", "optuna", "duoscope", "py.warnings"]
NETWORK = {"network": {"height": 16, "width": 16, "hidden": 8}, "train": {"epochs": 1}}
PIPELINE = {"features": "cld,text", "svm": {"C": [1], "gamma": [1], "folds": 2}}
folder = Path(sys.argv[1])
data = folder / "items.csv"


def describe_logger(name):
    logger = logging.getLogger(name)
    return logger.handlers, logger.filters, logger.level, logger.propagate, logger.disabled


def settings():
    """Everything that belongs to the process as a whole."""
    found = {f"environment {name}": value for name, value in os.environ.items()}
    found |= {f"logger {name}": describe_logger(name) for name in LOGGERS}
    found |= {f"signal {number.name}": signal.getsignal(number) for number in signal.Signals}
    found |= {
        "logging": (logging.getLoggerClass(), logging.root.manager.disable),
        "warnings": (warnings.filters, warnings.showwarning, warnings.formatwarning),
        "hooks": (sys.excepthook, threading.excepthook, sys.unraisablehook),
        "streams": (sys.stdout, sys.stderr),
        "working folder": Path.cwd(),
        "random": hash(random.getstate()),
        "numpy random": hash(str(np.random.get_state())),
        "numpy": (np.geterr(), np.get_printoptions()),
        "torch random": hash(torch.get_rng_state().numpy().tobytes()),
        "torch": (torch.get_num_threads(), torch.is_grad_enabled(), torch.get_default_dtype()),
        "csv": csv.field_size_limit(),
        "garbage collector": (gc.get_threshold(), gc.isenabled(), gc.get_freeze_count()),
        "pillow": (Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES),
        "interpreter": (sys.getrecursionlimit(), sys.getswitchinterval(), socket.getdefaulttimeout()),
        "locale": locale.setlocale(locale.LC_ALL),
    }
    return {name: repr(value) for name, value in found.items()}


def classify():
    duoscope.load("pipeline").classify(folder / "scan.png")


def search():
    duoscope.load("pipeline").search("cyst", folder / "scan.png")


def tune():
    space = folder / "space.yaml"
    space.write_text("parameters:\n  network.dropout: {uniform: [0, 0.5]}\n")
    duoscope.tune(data, "tuned", space, model="pixel", trials=2, recheck=0, **NETWORK)


CALLS = {
    "inspect": lambda: duoscope.inspect(data),
    "build": lambda: duoscope.build(data, "pipeline", **PIPELINE),
    "classify": classify,
    "search": search,
    "evaluate": lambda: duoscope.evaluate("pipeline"),
    "embed": lambda: duoscope.embed("pipeline", data, folder / "vectors.parquet"),
    "train": lambda: duoscope.train(data, "network", model="pixel", **NETWORK),
    "classify with a network": lambda: duoscope.load("network").classify(folder / "scan.png"),
    "train on Ray": lambda: duoscope.train(data, "on-ray", model="pixel", **NETWORK, **{"train.workers": 1}),
    "tune": tune,
}

for name in LOGGERS:
    logging.getLogger(name).addHandler(logging.NullHandler())
signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
changes = {}
for call in sys.argv[2:]:
    before = settings()
    CALLS[call]()
    after = settings()
    changed = [name for name in sorted(before.keys() | after.keys()) if before.get(name) != after.get(name)]
    if changed:
        changes[call] = {name: [before.get(name), after.get(name)] for name in changed}
print(json.dumps(changes, indent=1))
