"""Ray's nodes each export their replicas' metrics. This joins them, so that Prometheus needs one address."""

import urllib.request
from collections.abc import Iterable, Mapping

from prometheus_client import Metric, generate_latest
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.registry import Collector

_OUR_PREFIXES = ("ray_serve_", "ray_duoscope_")


class _JoinedMetrics(Collector):
    def __init__(self) -> None:
        self._families: dict[str, Metric] = {}

    def add(self, family: Metric) -> None:
        if family.name in self._families:
            self._families[family.name].samples += family.samples
        else:
            self._families[family.name] = family

    def collect(self) -> Iterable[Metric]:
        return self._families.values()


def joined_metrics(exporters: Iterable[str], headers: Mapping[str, str]) -> str:
    """Serve's metrics and ours, from each `host:port` in `exporters`, in Prometheus's text format."""
    joined = _JoinedMetrics()
    for address in exporters:
        for family in text_string_to_metric_families(_scrape(address, headers)):
            if family.name.startswith(_OUR_PREFIXES):
                joined.add(family)
    return generate_latest(joined).decode()


def _scrape(address: str, headers: Mapping[str, str]) -> str:
    without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    request = urllib.request.Request(f"http://{address}/metrics", headers=dict(headers))
    try:
        with without_proxy.open(request, timeout=3) as response:
            return response.read().decode()
    except OSError:  # a lost node must not hide the others
        return ""
