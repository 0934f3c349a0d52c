"""`duoscope serve` against the usual deployment of the same pipeline (usual_server.py), on loopback.

Each request is a real JPEG and a word, searching 77,500 synthetic items. `ratio` is of requests a second with 16
clients and a replica on each core, on both sides. The load generator
shares the cores. `--soak N` then sends N more requests, and three times what the server can take.
"""

import os
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from enlarged import enlarge, real_pipeline
from harness import PORT, parser, report, running, scratch_workspace, timed
from load import at_rate, encoded, for_seconds, steady

import duoscope
from duoscope.config.search import SearchOptions
from duoscope.data.topics import read_topics
from duoscope.search.evidence import Source

CLIENTS = 16


def processes(server: psutil.Process) -> list[psutil.Process]:
    return [server, *server.children(recursive=True)]


def measure(server: psutil.Process, requests: list[bytes], seconds: float) -> dict[str, Any]:
    def cpu() -> Counter[str]:
        spent: Counter[str] = Counter()
        for process in processes(server):
            kind = next((kind for kind in ("Replica", "Proxy") if kind in " ".join(process.cmdline()[:1])), "rest")
            spent[kind] += sum(process.cpu_times()[:2])
        return spent

    steady(PORT, requests, CLIENTS, for_seconds(3))
    before = cpu()
    elapsed, replies = timed(lambda: steady(PORT, requests, CLIENTS, for_seconds(seconds)))
    spent, alone = cpu() - before, steady(PORT, requests, 1, for_seconds(seconds / 4))
    assert {reply.status for reply in replies + alone} == {200}, replies[0].body
    return {
        "requests_a_second": len(replies) / elapsed,
        "p99_ms": 1000 * np.quantile([reply.seconds for reply in replies], 0.99),
        "one_client_median_ms": 1000 * np.median([reply.seconds for reply in alone]),
        "cpu_ms_a_request": {kind: round(1000 * value / len(replies), 1) for kind, value in spent.items()},
    }


def stages(folder: Path, uploads: list[tuple[str, bytes]]) -> dict[str, float]:
    """A lone request's median milliseconds in each step, on one thread and without HTTP."""
    os.environ["OMP_NUM_THREADS"] = "1"
    pipeline, times = duoscope.load(folder), []
    pipeline.warm_up()
    images = pipeline.reading(["image"])
    for text, content in uploads:
        decoding, picture = timed(lambda content=content: pipeline.picture(content, ""))
        encoding, vectors = timed(lambda picture=picture, text=text: pipeline.encode([picture], [text]))
        voting, votes = timed(lambda vectors=vectors: pipeline.ensemble.votes(vectors.only(images), images))
        query = pipeline.query_of(Source(vectors, [text]), None, votes)
        times.append((decoding, encoding, voting, timed(lambda query=query: query.answer(SearchOptions()))[0]))
    return dict(
        zip(("decode", "encode", "svms", "search"), np.round(1000 * np.median(times, 0), 1).tolist(), strict=True)
    )


def soak(server: psutil.Process, requests: list[bytes], count: int, capacity: float) -> dict[str, Any]:
    def megabytes() -> int:
        return sum(process.memory_info().rss - process.memory_info().shared for process in processes(server)) >> 20

    memory, statuses = [megabytes()], Counter[int]()
    for _ in range(10):
        replies = steady(PORT, requests, CLIENTS, lambda replies: len(replies) >= count // 10)
        statuses.update(reply.status for reply in replies)
        memory.append(megabytes())
    flooded, refused = [], Counter[int]()
    for _ in range(4):
        refused.update(reply.status for reply in at_rate(PORT, requests, 3 * capacity, 10))
        flooded.append(megabytes())
    return {"soak": dict(statuses), "soak_mb": memory, "overload": dict(refused), "overload_mb": flooded}


def main() -> None:
    options = parser(__doc__, "figures/figures.csv")
    options.add_argument("--model", help="the default build of that data, if there is one already")
    options.add_argument("--seconds", type=float, default=20)
    options.add_argument("--soak", type=int, default=0)
    arguments = options.parse_args()
    topics = read_topics(arguments.data.with_name("topics.csv"))
    uploads = [(topic.text, Path(image).read_bytes()) for topic in topics for image in topic.images]
    requests = [encoded("/v1/search", data={"text": text}, files={"image": ("a.jpg", jpeg)}) for text, jpeg in uploads]
    found, cores = {}, os.cpu_count()
    with scratch_workspace() as scratch:
        enlarge(real_pipeline(arguments), 77_500, folder := scratch / "model")
        with running(Path(__file__).with_name("usual_server.py"), folder, PORT, cores) as server:
            found["usual"] = measure(server, requests, arguments.seconds)
            echoes = steady(PORT, [encoded("/echo", content=uploads[0][1])], 1, for_seconds(2))
            found["usual"]["echo_ms"] = 1000 * np.median([reply.seconds for reply in echoes])
        with running("-m", "duoscope", "serve", folder, "--port", PORT, "--replicas", cores) as server:
            found["ours"] = measure(server, requests, arguments.seconds)
            if arguments.soak:
                found["ours"] |= soak(server, requests, arguments.soak, found["ours"]["requests_a_second"])
        found["ours"]["stages_ms"] = stages(folder, uploads)
    ratios = {"ratio": found["ours"]["requests_a_second"] / found["usual"]["requests_a_second"]}
    report(ratios | {f"{name}.{key}": v for name, one in found.items() for key, v in one.items()}, arguments.json)


if __name__ == "__main__":
    main()
