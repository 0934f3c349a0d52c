"""Run inside a new network namespace: give it a LAN, use Duoscope as a user would, and report what it did."""

import base64
import json
import os
import signal
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import psutil

LAN = "192.0.2.10"  # reserved for documentation; the interface leads nowhere
folder, commands = Path(sys.argv[1]), json.loads(sys.argv[2])
listeners, left_behind, answers, statuses, page_requests = set(), [], [], [], []


def ip(line):
    subprocess.run(["ip", *line.split()], check=True)


def fetch(path, **fields):
    body = json.dumps(fields).encode() if fields else None
    request = urllib.request.Request(f"http://127.0.0.1:8000/{path}", body, {"content-type": "application/json"})
    return urllib.request.urlopen(request, timeout=30).read()


def ask_server():
    """Every route, and the page in a browser, which reports each address that it asked for."""
    from playwright.sync_api import sync_playwright

    image = base64.b64encode(Path(sys.argv[3]).read_bytes()).decode()
    answers.append(json.loads(fetch("v1/search", text="cyst", image=image)))
    for path in ("v1/classify", "v1/explain"):
        fetch(path, image=image)
    for path in ("metrics", "healthz", "docs", "openapi.json"):
        fetch(path)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=sys.argv[4], env={"HOME": str(folder)}).new_page()
        page.on("request", lambda request: page_requests.append(request.url[:40]))
        page.goto("http://127.0.0.1:8000/#q=cyst")
        page.set_input_files("#files", sys.argv[3])
        page.click(".hit .open")
        page.wait_for_load_state("networkidle")
    return True


def watch(number, arguments, interrupt_at):
    """Trace one command. Press Ctrl-C once it prints `interrupt_at`, or once the server has answered."""
    log = folder / f"output-{number}.txt"
    trace = [
        "strace",
        "-f",
        "--seccomp-bpf",
        "-qq",
        "-e",
        "trace=connect,sendto,sendmsg,sendmmsg,bind",
        "-e",
        "signal=none",
        "-s",
        "0",
    ]
    with log.open("w") as output:
        tracer = subprocess.Popen(
            [*trace, "-o", folder / f"trace-{number}.txt", sys.executable, *arguments],
            stdout=output,
            stderr=output,
            cwd=folder / "work",
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
    # strace ends only when every process that it follows has, daemons included.
    deadline = time.monotonic() + 400
    while tracer.poll() is None and time.monotonic() < deadline:
        listeners.update(c.laddr.ip for c in psutil.net_connections("tcp") if c.status == "LISTEN")
        if interrupt_at and interrupt_at in log.read_text() and ("serve" not in arguments or ask_server()):
            os.killpg(tracer.pid, signal.SIGINT)
            interrupt_at, deadline = None, time.monotonic() + 60
        time.sleep(0.2)
    if tracer.poll() is None:
        for process in [*psutil.Process(tracer.pid).children(recursive=True), psutil.Process(tracer.pid)]:
            left_behind.append(process.cmdline())
            process.kill()
    statuses.append(tracer.wait())


ip("link set lo up")
ip("link add name lan0 type veth peer name lan1")
ip(f"address add {LAN}/24 dev lan0")
ip("link set lan0 up")
ip("link set lan1 up")
for number, (arguments, interrupt_at) in enumerate(commands):
    watch(number, arguments, interrupt_at)
found = {"listeners": sorted(listeners), "left_behind": left_behind, "answers": answers, "statuses": statuses}
print(json.dumps(found | {"page_requests": page_requests}))
