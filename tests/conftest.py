import os

import jax
import pandas as pd
import pytest
from hypothesis import HealthCheck, settings

from tests.support import DEFAULT_CSV

settings.register_profile(
    "quick",
    max_examples=20,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Tests and the commands they start share compilations, and leave the user's cache alone."""
    home = tmp_path_factory.getbasetemp()
    home = home.parent if "PYTEST_XDIST_WORKER" in os.environ else home
    (home / "logreg_jax").mkdir(mode=0o700, exist_ok=True)
    cache = os.environ.get("JAX_COMPILATION_CACHE_DIR", str(home / "logreg_jax"))
    jax.config.update("jax_compilation_cache_dir", cache)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(home))
        yield


@pytest.fixture(scope="module", autouse=True)
def forget_compilations():
    yield
    jax.clear_caches()


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(scope="session")
def default():
    return pd.read_csv(DEFAULT_CSV)
