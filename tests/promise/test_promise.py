import json
import os
import subprocess
import sys

import pytest

import gpuclust
from tests.promise import vectors
from tests.promise.cases import SUBJECTS
from tests.promise.properties import PROPERTIES, check

ON_THE_CPU = [
    (prop, name) for prop in PROPERTIES if prop != "back_end" for name in PROPERTIES[prop].subjects
]
MODULES = {"metrics", "plot", "report", "tables"}


def test_the_table_has_everything_public():
    names = {*gpuclust.__all__, *gpuclust.metrics.__all__} - MODULES
    # The estimators' cases cover `cut_tree`, the function forms and the refits.
    # `storage` covers the files.
    assert names - SUBJECTS.keys() == {
        "cluster_stability",
        "cut_tree",
        "dbscan",
        "k_means",
        "kmeans_plusplus",
        "spectral_clustering",
        "save",
        "load",
        "DeviceError",
        "Matching",
    }


@pytest.mark.parametrize(("prop", "name"), ON_THE_CPU)
def test_no_bit_changes_with(prop, name):
    for seed in range(PROPERTIES[prop].seeds):
        check(prop, name, seed)


@pytest.mark.parametrize("name", PROPERTIES["pruning"].subjects)
def test_screens_of_many_features_discard_no_winner(name):
    for seed in range(PROPERTIES["pruning"].seeds):
        check("pruning", name, seed, size="wide")


@pytest.mark.parametrize("name", SUBJECTS)
def test_a_gpu_gives_the_bits_of_the_cpu(gpu, name):
    for seed in range(PROPERTIES["back_end"].seeds):
        check("back_end", name, seed, gpu)


@pytest.mark.parametrize("backend", [pytest.param("cuda", marks=pytest.mark.gpu)], indirect=True)
@pytest.mark.parametrize("size", ["medium", "wide", "large"])
@pytest.mark.parametrize("name", SUBJECTS)
def test_a_real_card_gives_them_on_more_rows(backend, name, size):
    for seed in range(6 if size == "medium" else 1):
        check("back_end", name, seed, backend, size=size)


@pytest.mark.large
@pytest.mark.parametrize("size", ["wide", "large"])
@pytest.mark.parametrize(("prop", "name"), ON_THE_CPU)
def test_no_bit_of_a_large_case_changes_with(prop, name, size):
    check(prop, name, 0, size=size)


@pytest.mark.large
@pytest.mark.parametrize("target", vectors.TARGETS)
def test_narrower_vectors_give_the_same_bits(target):
    if not (variables := vectors.narrower(target)):
        pytest.skip(f"this processor's vectors are no wider than {target}")
    command = [sys.executable, "-m", vectors.__name__]
    found = subprocess.check_output(command, env=os.environ | variables)
    assert json.loads(found) == vectors.digests()
