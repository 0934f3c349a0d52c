"""Imported first by the processes that are Duoscope's own: the command, and the embedded Ray's workers.

Left as it is, Python's garbage collector takes a sixth of the time of importing torch, Ray or MLflow, and most of a
second on the way out.
"""

import atexit
import gc

gc.set_threshold(50_000)
atexit.register(gc.freeze)
