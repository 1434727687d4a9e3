import errno
import json
import os
import pickle
import runpy
import signal
import sys
import zipfile
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow
import pytest
from threadpoolctl import threadpool_info

from ocsearch.core.errors import InputError, OcsearchError
from ocsearch.jobs import parallel, pool
from ocsearch.jobs.atomic import atomic_write
from ocsearch.jobs.checkpoint import digest_of
from ocsearch.jobs.runner import Run, Task, task_rng
from ocsearch.results.cluster import Label

CALLS = []
FAULTS = {}
OUTPUTS = ["result.txt", "figures"]
BIG_ID = 4318465066420528001


@pytest.fixture(autouse=True)
def fresh():
    CALLS.clear()
    FAULTS.clear()


def write(path, text="ours"):
    with atomic_write(path) as temporary:
        temporary.write_text(text)


def toy(name, folder=None):
    CALLS.append(name)
    if name in FAULTS:
        raise FAULTS[name]
    if folder:
        write(folder / f"{name}.txt", name)
    return {"rows": pd.DataFrame({"name": [name], "source_id": [BIG_ID]})}


def count_files(folder):
    return {"count": pd.DataFrame({"n": [len(list(folder.iterdir()))]})}


def tasks(names):
    return [Task(name, name) for name in names]


@pytest.fixture
def opened(tmp_path):
    with parallel.workers(1) as workers:
        yield lambda fingerprint=None, **options: Run.open(
            tmp_path, fingerprint or {}, workers, outputs=OUTPUTS, **options
        )


@pytest.fixture
def job(opened):
    """Run one stage that draws a figure for each name, write a result, and return the stage."""

    def run_job(names="abc", fingerprint=None, **options):
        CALLS.clear()
        with opened(fingerprint, **options) as run:
            stage = run.stage("draw", partial(toy, folder=run.new / "figures"), tasks(names))
            write(run.new / "result.txt", "".join(stage.keys))
            run.finish()
        return stage

    return run_job


def test_costliest_first_and_tables_in_key_order(opened):
    keys = ["b", "../../up", "A/é", "a"]
    with opened() as run:
        stage = run.stage("s", toy, [Task(key, key, cost) for cost, key in zip((1, 2, 5, 7), keys, strict=True)])
        assert not run.stage("empty", toy, []).keys
        with pytest.raises(ValueError, match="key a is used twice"):
            run.stage("t", toy, tasks("aa"))
    assert CALLS == ["A/é", "a", "../../up", "b"]  # Within a factor of two in cost, by key.
    assert list(pd.concat(stage.tables("rows")).name.unique()) == sorted(keys) == stage.keys
    assert stage.read("a", "rows").source_id[0] == BIG_ID
    assert not list(stage.tables("other"))
    assert (stage.timings.peak_memory_mb > 10).all()


def odd_tables(_):
    plain = pd.DataFrame({"id": [BIG_ID, 2], "x": pd.Series([1.5, None], dtype="float32"), "text": ["a", None]})
    return {
        "plain": plain,
        "indexed": plain.set_index("id"),
        "blank": plain.assign(id=pd.array([BIG_ID, None], "Int64")),
    }


def test_a_tasks_tables_come_back_as_they_were(opened):
    with opened() as run:
        stage = run.stage("s", odd_tables, tasks("a"))
    for name, table in odd_tables(None).items():
        pd.testing.assert_frame_equal(stage.read("a", name), table)


RETURNS = {
    "one": {"rows": pd.DataFrame({"n": [1]})},
    "none": None,
    "no table": {},
    "no column": {"rows": pd.DataFrame()},
    "no row": {"rows": pd.DataFrame({"n": []})},
}


def test_a_task_that_returns_nothing_is_harmless(opened):
    with opened() as run:
        stage = run.stage("s", RETURNS.get, tasks(RETURNS))
    assert len(stage.keys) == len(RETURNS) and pd.concat(stage.tables("rows"))["n"].tolist() == [1]


def test_a_stored_result_is_data_and_never_code(opened, tmp_path):
    class Planted:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    with opened() as run:
        stage = run.stage("s", dict, [Task("good", {"x": Label("c1")})])
    assert stage.read("good", "x") == Label("c1")
    with zipfile.ZipFile(next(tmp_path.rglob("*.zip")), "w") as archive:
        archive.writestr("x", pickle.dumps(Planted()))
    with pytest.raises(OcsearchError, match="corrupt"):
        stage.read("good", "x")
    assert not (tmp_path / "made").exists()


def test_a_result_that_could_not_be_read_back_fails_its_task(opened):
    with opened() as run:
        stage = run.stage("s", dict, [Task("path", {"x": Path("here")}), Task("plain", {"x": [np.arange(2), {"a"}]})])
    assert stage.keys == ["plain"] and "Path is not plain data" in stage.failures["path"]


def test_failures_are_named_and_retried(job, opened, tmp_path):
    FAULTS.update(a=InputError("a is bad"), b=KeyError("x"), c=OSError(errno.ENOSPC, "full"), d=SystemExit())
    failures = job("abcde").failures
    assert [reason[:16] for reason in failures.values()] == [
        "a is bad",
        "KeyError: 'x'",
        "the disk is full",
        "SystemExit",
    ]
    with opened() as run:
        assert not run.finished
        assert "raise FAULTS[name]" in run.log.read_text()
        assert "a is bad" not in run.log.read_text()
    FAULTS.clear()
    assert not job("abcde").failures
    assert list("abcd") == CALLS
    with opened() as run:
        assert run.finished
    (tmp_path / "result.txt").unlink()
    with opened() as run:
        assert not run.finished


def test_later_stages_follow_changed_tables(opened):
    def two_stages():
        CALLS.clear()
        with opened() as run:
            found = "".join(run.stage("first", toy, tasks("ab")).keys)
            return run.stage("second", toy, [Task("all", found.upper()), Task("same", "x")]).read("all", "rows").name[0]

    FAULTS["b"] = InputError("not yet")
    assert two_stages() == "A"
    FAULTS.clear()
    assert two_stages() == "AB"
    assert CALLS == ["b", "AB"]


def test_later_stages_follow_changed_files(opened):
    def two_stages(own):
        with opened() as run:
            run.stage("first", partial(toy, folder=run.work), tasks("ab"))
            for name in own:
                write(run.work / name)
            stage = run.stage("second", count_files, [Task("all", run.work)])
            return stage.read("all", "count").n[0], stage.timings.reused[0]

    FAULTS["b"] = InputError("not yet")
    assert two_stages("") == (1, False)
    FAULTS.clear()
    assert [two_stages(own) for own in ["", "x", "x"]] == [(2, False), (3, False), (3, True)]


def test_damage_is_redone_or_harmless(job, tmp_path):
    expected = job("a").read("a", "rows")
    [marker] = tmp_path.rglob("*.zip")
    rng = np.random.default_rng(0)
    redone = 0
    for trial in range(40):
        data = bytearray(marker.read_bytes())
        position = rng.integers(len(data)) if trial % 2 else len(data) - 1 - rng.integers(150)
        data[position] ^= 1 << rng.integers(8)
        marker.write_bytes(data if trial % 5 else data[:position])
        pd.testing.assert_frame_equal(job("a").read("a", "rows"), expected)
        redone += len(CALLS)
    assert redone > 20
    (tmp_path / "figures" / "a.txt").write_text("")
    stage = job("a")
    assert (tmp_path / "figures" / "a.txt").read_text() == "a"
    marker.write_bytes(b"")
    with pytest.raises(OcsearchError, match=f"{marker.name} is corrupt"):
        stage.read("a", "rows")


def test_changed_settings_are_refused_by_name(job):
    settings = {"cuts": {"max_g": 18.0, "range": (0.2, np.nan)}, "inputs": {"a.csv": 1}}
    job(fingerprint=settings)
    assert job(fingerprint=settings).timings.reused.all()
    changed = {"cuts": {"max_g": 19.0, "range": (0.2, np.nan)}, "inputs": {"a.csv": 1, "b.csv": 2}}
    with pytest.raises(
        InputError, match=r"\(cuts.max_g was 18.0, is now 19.0; inputs.b.csv was not given, .*--overwrite"
    ):
        job(fingerprint=changed)
    assert not job(fingerprint=changed, overwrite=True).timings.reused.any()


def test_a_run_that_left_nothing_does_not_bind_the_folder(job, opened):
    with opened({"input": "misspelt"}):
        pass
    assert job(fingerprint={"input": "right"}).keys == list("abc")


@pytest.mark.parametrize("state", ["{", "[]", json.dumps({"format_version": 2}), None])
def test_an_unreadable_state_is_refused(job, tmp_path, state):
    job()
    path = tmp_path / ".ocsearch" / "state.json"
    path.write_text(state) if state else path.unlink()
    with pytest.raises(InputError, match="--overwrite"):
        job()
    assert not job(overwrite=True).timings.reused.any()


def test_only_our_own_files_are_ever_removed(job, tmp_path):
    theirs = [tmp_path / "notes.txt", tmp_path / "figures" / "thesis.txt"]
    for path in theirs:
        write(path, "theirs")
    with pytest.raises(InputError, match="already holds figures of unknown"):
        job()
    job("abc", overwrite=True)
    job("ab")
    assert {path.stem for path in (tmp_path / "figures").iterdir()} == {"a", "b", "thesis"}
    job("x", overwrite=True)
    assert {path.stem for path in (tmp_path / "figures").iterdir()} == {"x", "thesis"}
    assert [path.read_text() for path in theirs] == ["theirs"] * 2


def results(folder):
    return {path.name: path.read_text() for path in folder.glob("[!.]*") if path.is_file()} | {
        path.name: path.read_text() for path in folder.glob("figures/*")
    }


class Killed(BaseException):
    pass


@pytest.mark.parametrize("steps", range(12))
def test_a_kill_at_any_write_of_an_overwrite_leaves_the_old_results_or_the_new(job, opened, tmp_path, steps):
    job("ab")
    old, rename, left = results(tmp_path), os.replace, iter(range(steps))

    def dying(*paths, **options):
        if next(left, None) is None:
            raise Killed
        rename(*paths, **options)

    with pytest.MonkeyPatch.context() as patch, suppress(Killed):
        patch.setattr(os, "replace", dying)
        patch.setattr(os, "rename", dying)
        job("bc", {"seed": 2}, overwrite=True)
    done = len(CALLS)
    with suppress(InputError), opened({"seed": 3}):  # Any job that comes next completes a replacement.
        pass
    new = {"result.txt": "bc", "b.txt": "b", "c.txt": "c"}
    assert results(tmp_path) == (new if steps >= 8 else old)
    job("bc", {"seed": 2}, overwrite=steps < 8)
    assert results(tmp_path) == new and done + len(CALLS) <= 3


def test_an_overwrite_that_comes_to_nothing_costs_neither_results_nor_consent(job, opened, tmp_path):
    job(inputs={"a.csv": "1"})
    with opened(overwrite=True, inputs={"absent.csv": ""}):
        pass
    with pytest.raises(InputError, match=r"a\.csv is left out"):
        job(inputs={"other.csv": "1"})
    assert job(inputs={"a.csv": "1"}).timings.reused.all() and results(tmp_path)["result.txt"] == "abc"


@pytest.mark.parametrize("name", ["result.txt", "figures/a.txt", "figures/d.txt"])
def test_what_the_user_wrote_or_edited_needs_overwrite(job, tmp_path, name):
    job()
    (tmp_path / name).write_text("theirs")
    before = results(tmp_path)
    with pytest.raises(InputError, match=f"{name} is not as ocsearch wrote it"):
        job("abcd")
    assert results(tmp_path) == before
    (tmp_path / name).unlink()
    job("abcd")
    assert len(CALLS) <= 1 and results(tmp_path) == {"result.txt": "abcd"} | {f"{key}.txt": key for key in "abcd"}


def test_overwrite_keeps_an_edited_file_that_it_has_no_new_one_for(job, tmp_path, caplog):
    job("ab")
    (tmp_path / "figures" / "a.txt").write_text("theirs")
    job("x", overwrite=True)
    assert results(tmp_path) == {"result.txt": "x", "x.txt": "x", "a.txt": "theirs"} and "a.txt" in caplog.text


def test_a_task_is_redone_only_if_what_it_reads_has_changed(opened):
    for contents, expected in [({"1": "a", "2": "b"}, ["a", "b"]), ({"1": "a", "2": "c"}, ["c"])]:
        CALLS.clear()
        with opened() as run:
            run.stage("s", toy, tasks("12"), read=contents.get)
        assert expected == CALLS


def test_files_that_tasks_write_straight_into_the_folder_are_checked_and_cleared(opened, tmp_path):
    def job(names, **options):
        with opened(**options) as run:
            run.stage("s", partial(toy, folder=run.out / "figures"), tasks(names))
            run.finish()
        return results(tmp_path)

    job("ab")
    (tmp_path / "figures" / "a.txt").write_text("corrupt")
    assert job("ab") == {"a.txt": "a", "b.txt": "b"} and list("aba") == CALLS
    assert job("c", overwrite=True) == {"c.txt": "c"}


def test_overwrite_never_deletes_an_input(job, tmp_path):
    job()
    with pytest.raises(InputError, match="is an input"):
        job(fingerprint={"inputs": [tmp_path / "result.txt"]}, overwrite=True)
    assert (tmp_path / "result.txt").exists()


def test_a_failed_write_keeps_the_old_file(tmp_path):
    write(tmp_path / "table.csv", "old")
    with pytest.raises(OcsearchError, match=r"disk is full.*table\.csv"), atomic_write(tmp_path / "table.csv") as path:
        assert path.suffix == ".csv"
        path.write_text("half")
        raise OSError(errno.EDQUOT, "quota")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_task_rng_depends_on_seed_and_key_alone():
    draws = [task_rng(seed, key).random() for seed, key in [(1, "a"), (1, "a"), (2, "a"), (1, "b"), (1, "1"), (11, "")]]
    assert draws[0] == draws[1]
    assert len(set(draws)) == 5


def threads_or_death(name):
    if name == "dies":
        os.kill(os.getpid(), signal.SIGKILL)
    counts = [pyarrow.cpu_count(), pyarrow.io_thread_count(), *(one["num_threads"] for one in threadpool_info())]
    return {"threads": pd.DataFrame({"n": counts})}


def test_a_dead_worker_is_recorded_and_each_worker_has_one_thread(tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "4")
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "4")
    with parallel.workers(2) as workers, Run.open(tmp_path, {}, workers) as run:
        stage = run.stage("s", threads_or_death, tasks(["dies", "x", "y", "z"]))
    assert "lack of memory" in stage.failures["dies"]
    assert stage.keys == list("xyz")
    assert set(pd.concat(stage.tables("threads")).n) == {1}
    assert os.environ["OMP_NUM_THREADS"] == "4"


class Unloadable:
    def __reduce__(self):
        return __import__, ("no_such_module",)


def test_workers_that_cannot_work_stop_the_job(monkeypatch):
    monkeypatch.setattr(pool, "MAX_DEATHS_IN_A_ROW", 2)
    with parallel.workers(2) as workers:
        with pytest.raises(OcsearchError, match="no_such_module"):
            list(workers.map(Unloadable(), range(100), at_once=1))
        with pytest.raises(OcsearchError, match=r"2 tasks in a row.*worker died"):
            list(workers.map(os._exit, [7] * 100, at_once=1))
        assert dict(workers.map(abs, [-1, -2], at_once=1)) == {0: 1, 1: 2}


def test_schedule_script(job, tmp_path, monkeypatch, capsys):
    script = runpy.run_path(Path(__file__).parents[2] / "scripts" / "simulate_schedule.py")
    assert script["stage_seconds"]([3, 2, 2, 1], 2, 0) == 4
    assert script["stage_seconds"]([1] * 10, 100, 0.5) == 6
    job()
    monkeypatch.setattr(sys, "argv", ["simulate_schedule.py", str(tmp_path)])
    script["main"]()
    assert [line.split(":")[0] for line in capsys.readouterr().out.splitlines()] == [
        "draw",
        "rank 0",
        "64 ranks",
        "1024 ranks",
    ]


def test_an_inputs_digest_follows_its_values_and_not_how_they_lie_in_memory():
    values, word = np.arange(6.0).reshape(2, 3), "word"
    table = pd.DataFrame({"n": [1.0, 2.0], "name": ["a", "b"]})
    usual = digest_of((values, table, frozenset(range(0, 80, 8)), [word, word]))
    rebuilt = pd.concat([table[:1], table[1:]]), frozenset(range(72, -1, -8)), [word, "".join(["wo", "rd"])]
    assert digest_of((np.asfortranarray(values), *rebuilt)) == usual
    others = [values, values.reshape(3, 2), values.view(int), values + np.eye(2, 3), table, table[::-1]]
    others += [table.assign(name=["a", "c"]), table.rename(columns={"n": "m"}), Label("a"), Label("b")]
    assert len({*map(digest_of, others)}) == len(others)
