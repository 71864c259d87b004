"""Threads, processes, signals, retention and the cache of compiled kernels."""

import multiprocessing
import os
import signal
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from covafc import FairKMeans
from covafc._utils.parallel import map_parallel, use_thread_pool
from tests.generators import make_dataset

requires_posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")


def fit_model(seed=0):
    X, sensitive_features = make_dataset(150_000, 12)
    return FairKMeans(10, n_init=1, random_state=seed).fit(X, sensitive_features=sensitive_features).labels_


def test_labels_do_not_depend_on_thread_count():
    with threadpool_limits(1):
        single_threaded = fit_model()
    with threadpool_limits(2):
        np.testing.assert_array_equal(fit_model(), single_threaded)


def test_thread_limit_is_respected():
    with threadpool_limits(1), use_thread_pool():
        assert set(map_parallel(lambda _: threading.get_ident(), range(20))) == {threading.get_ident()}


def test_fits_in_python_threads_and_joblib_workers():
    expected = [fit_model(seed) for seed in range(3)]
    with ThreadPoolExecutor(3) as pool:
        np.testing.assert_array_equal(list(pool.map(fit_model, range(3))), expected)
    X, sensitive_features = make_dataset(150_000, 12)  # Large enough that joblib maps it read-only.
    models = [FairKMeans(10, n_init=1, random_state=seed) for seed in range(3)]
    labels = joblib.Parallel(2)(
        joblib.delayed(model.fit_predict)(X, sensitive_features=sensitive_features) for model in models
    )
    np.testing.assert_array_equal(labels, expected)


@requires_posix
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_fit_in_forked_child():
    expected = fit_model()
    child = multiprocessing.get_context("fork").Process(target=lambda: os._exit(int((fit_model() != expected).any())))
    child.start()
    child.join(120)
    assert child.exitcode == 0


@requires_posix
def test_keyboard_interrupt_stops_worker_threads(request):
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores SIGINT.
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous_handler))
    X, sensitive_features = make_dataset(100_000, 30)
    fit_model()
    timer = threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        FairKMeans(100, n_init=10_000).fit(X, sensitive_features=sensitive_features)
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("covafc")]


@pytest.mark.parametrize("n_clusters", [4, 64])
def test_peak_memory_is_proportional_to_input(n_clusters):
    X, sensitive_features = make_dataset(1_000_000, 8)
    fit_model()
    with threadpool_limits(2):
        tracemalloc.start()
        FairKMeans(n_clusters, n_init=1, random_state=0).fit(X, sensitive_features=sensitive_features)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak <= 1.5 * X.nbytes + 24 * len(X)


def test_map_parallel_preserves_order_and_raises_first_error():
    with use_thread_pool():
        assert list(map_parallel(lambda item: item**2, range(100))) == [item**2 for item in range(100)]
        with pytest.raises(ValueError, match="'first'"):
            list(map_parallel(int, ["1", "first", "second"]))
