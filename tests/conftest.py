import gc
import os
import tempfile

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Its spinning threads slow jax down.

import jax
from hypothesis import settings

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_numpy_rank_promotion", "raise")

# The tests spend most of their time compiling, and little running what was compiled.
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
jax.config.update("jax_disable_most_optimizations", os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] == "1")
if jax.__version_info__ < (0, 11):
    os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} --xla_cpu_use_fusion_emitters=false"
jax.config.update("jax_traceback_in_locations_limit", 0)  # They slow lowering, and serve only profilers.
# jax keeps millions of objects for what it has traced, and every full collection would visit them all.
gc.set_threshold(100_000, 20, 100)

# Commands under test must not fill the user's own compilation cache.
_cache = tempfile.TemporaryDirectory(prefix="safebo-tests-")
os.environ["XDG_CACHE_HOME"] = _cache.name

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


def pytest_configure():
    from safebo._cache import cache_compilations

    # Many tests trace the same program anew. Workers inherit this name, and so share what is compiled.
    cache_compilations(os.environ.setdefault("SAFEBO_TESTS_PROGRAMS", os.path.join(_cache.name, "programs")))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
