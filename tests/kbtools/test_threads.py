import os
import sys

import psutil
import pytest
import torch

from kbtools.runtime import threads


@pytest.fixture
def environment(monkeypatch, tmp_path):
    """An empty environment on a machine with 8 processors, and no container yet."""
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(threads, "CGROUP", tmp_path)
    monkeypatch.setattr(threads, "_usable_cpus", lambda: 8)
    monkeypatch.setattr(threads, "_threads_spin", False)
    return os.environ


@pytest.fixture
def torch_threads(monkeypatch):
    counts = [8]
    monkeypatch.setattr(torch, "get_num_threads", lambda: counts[-1])
    monkeypatch.setattr(torch, "set_num_threads", counts.append)
    monkeypatch.setattr(psutil, "cpu_count", lambda logical: 4)
    return counts


def test_by_default_waiting_threads_soon_sleep(environment):
    threads.set_thread_defaults()
    assert int(environment["GOMP_SPINCOUNT"]) < 10_000
    assert "OMP_NUM_THREADS" not in environment


@pytest.mark.parametrize(
    ("files", "count"),
    [
        ({"cpu.max": "150000 100000\n"}, "2"),
        ({"cpu.max": "max 100000\n"}, None),
        ({"cpu.max": "1600000 100000\n"}, None),
        ({"cpu/cpu.cfs_quota_us": "300000\n", "cpu/cpu.cfs_period_us": "100000\n"}, "3"),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, None),
    ],
)
def test_a_containers_quota_limits_the_threads(environment, torch_threads, write, files, count):
    for name, content in files.items():
        write(name, content)
    threads.set_thread_defaults()
    assert environment.get("OMP_NUM_THREADS") == count
    assert torch.get_num_threads() == int(count or 8)


def test_the_users_own_settings_are_kept(environment, torch_threads, write):
    write("cpu.max", "200000 100000")
    environment.update(GOMP_SPINCOUNT="5", MKL_NUM_THREADS="6")
    threads.set_thread_defaults()
    assert not environment.keys() & {"KMP_BLOCKTIME", "OMP_NUM_THREADS"}
    assert environment["GOMP_SPINCOUNT"] == "5"
    environment.clear()
    torch.set_num_threads(5)
    threads.set_thread_defaults()
    assert torch.get_num_threads() == 5


@pytest.mark.skipif(sys.platform != "linux", reason="it is for GNU OpenMP")
@pytest.mark.parametrize(("count", "idle_threads"), [(9, 9), (-(10**6), 0)])
def test_if_torch_came_first_on_a_busy_machine_an_idle_team_is_kept(environment, torch_threads, count, idle_threads):
    torch.set_num_threads(count)  # more than the processors, or so few that no load could matter
    threads.set_thread_defaults()
    before = {thread.id for thread in psutil.Process().threads()}
    with threads.no_spinning():
        assert len({thread.id for thread in psutil.Process().threads()} - before) == idle_threads
