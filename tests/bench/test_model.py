import numpy as np
import pytest

from bench.model import H100, RTX_4090, Published, Row, Work, count_on_emulator
from bench.model.__main__ import estimate_line
from gpuclust.backends.records import Metric, Points


def test_a_stage_takes_as_long_as_its_bottleneck_and_its_waits():
    products = Work(int8_products=2.8e14, memory_bytes=1e12, waits=5e4)
    copying = Work(float32_terms=1e12, memory_bytes=5.4e12, host_seconds=0.5)
    assert H100.seconds({"products": products, "copying": copying}) == pytest.approx(2 + 2.5)


@pytest.mark.parametrize(("peer_seconds", "missed"), [(2.9, True), (3.1, False)])
def test_a_missed_target_is_marked(peer_seconds, missed):
    stages = {"all": Work(host_seconds=1)}
    row = Row("job", lambda: stages, "peer", Published(peer_seconds), ratio=3)
    assert ("MISSED" in estimate_line(row, stages)) == missed
    assert row.peer_seconds(RTX_4090) > peer_seconds


@pytest.mark.usefixtures("emulated")
def test_the_emulator_counts_a_table_of_distances():
    X = np.random.default_rng(0).random((256, 32), np.float32)

    def job(gpu):
        points = Points.of(gpu.to_device(X))
        gpu.to_host(gpu.distances(points, points, Metric()))

    work = count_on_emulator(job)
    table_bytes = 256 * 256 * 4
    assert work == Work(
        float32_terms=256 * 256 * 32,
        memory_bytes=X.nbytes + table_bytes,
        launches=2,
        waits=1,
        bus_bytes=X.nbytes + table_bytes,
    )
