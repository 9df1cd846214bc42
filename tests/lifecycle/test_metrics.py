"""The sums that the proof takes from a /metrics page."""

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest

from fleet.lifecycle.metrics import totals


def test_a_page_from_the_library_that_the_engines_use():
    registry = CollectorRegistry()
    hits = Counter("vllm:hits", "", ["model", "engine"], registry=registry)
    hits.labels('模型 "a} 9', "0").inc(3)
    hits.labels("b", "1").inc(2e9)
    Counter("vllm:hits_elsewhere", "", registry=registry).inc(7)
    Histogram("vllm:bytes", "", registry=registry).observe(512)
    found = totals(generate_latest(registry), ["vllm:hits", "vllm:bytes_sum", "vllm:absent"])
    assert found == {"vllm:hits": 2e9 + 3, "vllm:bytes_sum": 512}


def test_what_is_not_a_whole_page_gives_nothing():
    for page in (b"", b"<html>\xff404</html>", b'vllm:hits_total 1\nvllm:hits_total{engine="1', b"vllm:hits_total{} x"):
        assert totals(page, ["vllm:hits"]) == {}
