import pytest

from gpuclust import backends
from gpuclust.cli import checks
from gpuclust.cli.info import info


@pytest.fixture
def one_card(emulated, monkeypatch):
    monkeypatch.setattr(backends, "_probe", lambda _, index: "none" if index else emulated)
    monkeypatch.setattr(checks, "CHECK_ROWS", 30)
    monkeypatch.setattr(emulated, "self_checks", lambda: [("distances", True)])


def test_without_a_card_it_says_why_and_proves_nothing(monkeypatch, capsys):
    monkeypatch.setattr(backends, "_probe", lambda *_: "the driver is missing")
    assert info(check=False)
    assert "not available: the driver is missing" in capsys.readouterr().out
    assert not info(check=True)


def test_the_check_passes_on_a_sound_card(one_card, monkeypatch, capsys):
    monkeypatch.setattr(checks, "CHECKS", dict([next(iter(checks.CHECKS.items()))]))
    assert info(check=True)
    assert "emulated card" in capsys.readouterr().out


def test_the_check_fails_where_results_differ(one_card, monkeypatch, capsys):
    monkeypatch.setattr(checks, "CHECKS", {"broken": lambda n, device: [len(device)]})
    assert not info(check=True)
    assert "DIFFERENT" in capsys.readouterr().out


def test_the_check_stops_at_a_failed_self_check(one_card, emulated, monkeypatch, capsys):
    monkeypatch.setattr(emulated, "self_checks", lambda: [("distances", False)])
    assert not info(check=True)
    assert "KMeans" not in capsys.readouterr().out


@pytest.mark.gpu
def test_the_whole_check_passes_on_a_real_card():
    assert info(check=True)
