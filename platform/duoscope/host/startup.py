"""Settings for the processes that are Duoscope's own: the command, and the embedded Ray's workers.

They import this first. The library never does, because a calling program's settings are its own.
"""

import atexit
import gc
import logging

from duoscope.host.logs import log_to_file

# Left as it is, Python's garbage collector takes a sixth of the time of importing torch, Ray or MLflow, and most of a
# second on the way out.
gc.set_threshold(50_000)
atexit.register(gc.freeze)

log_to_file("duoscope", "mlflow", "alembic")
logging.getLogger("duoscope").setLevel(logging.INFO)
