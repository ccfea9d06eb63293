"""One monitor or classifier, shared by threads that switch as often as they can."""

import copy
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import conformal_core as cc
from tests.data import STAND_IN, stand_in


@pytest.fixture(autouse=True)
def _eager_switching():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


def in_threads(*works):
    with ThreadPoolExecutor(len(works)) as pool:
        return [done.result() for done in [pool.submit(work) for work in works]]


def test_a_shared_monitor_loses_no_observation(rng):
    monitor, values = cc.Monitor(level=1e-4), rng.normal(size=(4, 20_000))
    raised = in_threads(*(lambda x=x: [*filter(None, map(monitor.update, x))] for x in values))
    assert (monitor.observations, raised) == (80_000, [[]] * 4)
    (column,) = monitor.saved()["streams"][None]["columns"]
    np.testing.assert_array_equal(np.sort(column["bag"]["scores"]), np.sort(values.ravel()))


def test_batches_saves_and_copies_may_overlap(rng, tmp_path):
    monitor, values = cc.Monitor(level=1e-4), rng.normal(size=(2, 150, 100))

    def snapshots():
        for _ in range(40):
            monitor.save(tmp_path / "state")
            twins = cc.load(tmp_path / "state"), pickle.loads(pickle.dumps(monitor))
            for twin in *twins, copy.deepcopy(monitor):
                assert twin.rows == twin.observations == 100 * (twin.rows // 100)

    in_threads(snapshots, *(lambda x=x: [*map(monitor.run, x)] for x in values))
    assert monitor.observations == 30_000


def test_a_shared_classifier_learns_every_label_and_saves(rng, tmp_path):
    classifier, (tracks, labels) = cc.TrackClassifier(STAND_IN), stand_in(rng, 1200, length=4)

    def work(numbers):
        missed = 0
        for number in numbers:
            if number % 2:
                answer = classifier.predict(number, tracks[number])
            else:
                classifier.observe(number, tracks[number])
                answer = classifier.end(number)
            missed += labels[number] not in answer.labels
            classifier.feedback(number, labels[number])
        return missed

    missed = in_threads(*(lambda n=n: work(range(300 * n, 300 * n + 300)) for n in range(4)))
    classifier.save(tmp_path / "state")
    saved = cc.load(tmp_path / "state").saved()
    assert (saved["tracks"], saved["refitting"]["labelled"]) == (1200, 1200)
    assert saved["labelling"]["answered"].sum() == saved["labelling"]["labelled"].sum() == 1200
    assert sum(missed) < 0.07 * 1200


@pytest.mark.parametrize(("shape", "by"), [((40_000,), None), ((6000, 3), None), ((18_000,), 3)])
def test_results_do_not_depend_on_the_number_of_cores(rng, monkeypatch, shape, by):
    values = rng.normal(size=shape)
    values[-len(values) // 3 :] += 1
    traces, keys = [], by and np.arange(len(values)) % by
    for cores in 1, 3:
        monkeypatch.setattr("numba.config.NUMBA_NUM_THREADS", cores)
        traces.append(cc.Monitor().run(values, by=keys))
    assert traces[0].alarms == traces[1].alarms != []
    assert np.array_equal(traces[0].log10_martingale, traces[1].log10_martingale)
