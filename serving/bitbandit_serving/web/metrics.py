"""Prometheus metrics: requests as they come, and the rest read off when scraped."""

from collections.abc import Callable, Iterable

from prometheus_client import CollectorRegistry, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from bitbandit_serving.link.sockets import Traffic

_METHODS = frozenset({"GET", "POST", "PATCH", "DELETE"})
_BUCKET_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30)


class _Reading(Collector):
    def __init__(self, metrics: list[Metric]) -> None:
        self._metrics = metrics

    def collect(self) -> Iterable[Metric]:
        return self._metrics


class Metrics:
    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        ProcessCollector(registry=self._registry)
        self._requests = Histogram(
            "bitbandit_request_seconds",
            "Time to answer a request.",
            ["method", "route", "status"],
            buckets=_BUCKET_SECONDS,
            registry=self._registry,
        )
        # What one end adds of its own.
        self.sources: list[Callable[[], Iterable[Metric]]] = []

    def observe(self, method: str, route: str, status: int, seconds: float) -> None:
        self._requests.labels(method if method in _METHODS else "other", route, status).observe(
            seconds
        )

    def text(self, traffic: Traffic, peers: dict[str, dict[str, object]]) -> bytes:
        socket = CounterMetricFamily(
            "bitbandit_socket_bytes",
            "TCP payload bytes on this process's link.",
            labels=["direction"],
        )
        socket.add_metric(["sent"], traffic.sent_bytes)
        socket.add_metric(["received"], traffic.received_bytes)
        queued = GaugeMetricFamily(
            "bitbandit_queued_messages", "Messages that wait for a peer.", labels=["peer"]
        )
        up = GaugeMetricFamily(
            "bitbandit_link_up", "0 if the last attempt to reach a peer failed.", labels=["peer"]
        )
        for name, state in peers.items():
            queued.add_metric([name], float(str(state["queued"])))
            up.add_metric([name], state["fault"] is None)
        own = [metric for source in self.sources for metric in source()]
        return generate_latest(self._registry) + generate_latest(
            _Reading([socket, queued, up, *own])
        )
