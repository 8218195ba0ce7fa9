import os
import tempfile

import jax
from hypothesis import settings

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_numpy_rank_promotion", "raise")

# Commands under test must not fill the user's own compilation cache.
_cache = tempfile.TemporaryDirectory(prefix="safebo-tests-")
os.environ["XDG_CACHE_HOME"] = _cache.name

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")
