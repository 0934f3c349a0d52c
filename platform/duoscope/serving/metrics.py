"""Ray's nodes each export their replicas' metrics. This joins them, so that Prometheus needs one address."""

import urllib.request
from collections.abc import Iterable, Mapping
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

_OURS = ("ray_serve_", "ray_duoscope_")


def joined_metrics(exporters: Iterable[str], headers: Mapping[str, str]) -> str:
    families: dict[str, Any] = {}
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for address in exporters:
        request = urllib.request.Request(f"http://{address}/metrics", headers=dict(headers))
        with suppress(OSError), direct.open(request, timeout=3) as response:  # a lost node must not hide the others
            for family in text_string_to_metric_families(response.read().decode()):
                if family.name.startswith(_OURS) and families.setdefault(family.name, family) is not family:
                    families[family.name].samples += family.samples
    collector: Any = SimpleNamespace(collect=families.values)
    return generate_latest(collector).decode()
