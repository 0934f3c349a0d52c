"""Every benchmark in turn, each in its own process, as one table. `make bench ARGS="build waits"` runs only those.

DUOSCOPE_TEST_DATA names the folder that holds `figures/` and `oct/`. Without it, only the synthetic ones run.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from harness import hardware, shown

REAL = ("descriptors", "build", "svm_search", "relevance", "search", "serve", "train", "campaign")
SYNTHETIC = ("ingest --images 100000", "manifest", "waits", "scale build", "scale train")


def measure(name: str) -> dict[str, Any] | None:
    """None if it failed."""
    script, *arguments = name.split()
    print(f"Running {name}", file=sys.stderr)
    line = [sys.executable, Path(__file__).with_name(f"{script}.py"), *arguments, "--json"]
    done = subprocess.run(line, stdout=subprocess.PIPE, text=True)
    return None if done.returncode else json.loads(done.stdout.splitlines()[-1])


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    options.add_argument("names", nargs="*", metavar="NAME")
    wanted, rows = options.parse_args().names, []
    known = {name: name.split()[0] for name in (*REAL, *SYNTHETIC)}
    if unknown := set(wanted) - {*known, *known.values()}:
        options.error(f"there is no benchmark {min(unknown)}; choose from {', '.join(dict.fromkeys(known.values()))}")
    for name in (name for name, script in known.items() if not wanted or {name, script} & set(wanted)):
        if name in REAL and not os.environ.get("DUOSCOPE_TEST_DATA"):
            rows.append((name, "skipped", "DUOSCOPE_TEST_DATA is not set"))
        elif (results := measure(name)) is None:
            rows.append((name, "failed", "see above"))
        else:
            rows += [(name, figure, shown(value)) for figure, value in results.items() if figure != "hardware"]

    rows.insert(0, ("Benchmark", "Figure", hardware()))
    first, second = (max(len(row[column]) for row in rows) for column in (0, 1))
    print(*(f"{name:<{first}}  {figure:<{second}}  {value}" for name, figure, value in rows), sep="\n")
    sys.exit(any(figure == "failed" for _, figure, _ in rows))


if __name__ == "__main__":
    main()
