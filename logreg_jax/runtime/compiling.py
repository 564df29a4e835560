"""How the library's own functions are compiled, and how much compiled code it keeps."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

from logreg_jax.runtime.engines import start_jax

jax = start_jax()


def _before(version: tuple[int, int], **options: Any) -> dict[str, Any]:
    """XLA refuses an option that it has dropped, so each is held to the releases that know it."""
    return options if jax.__version_info__ < version else {}


# For data that stays in the cache.
WIDE_VECTORS = _before((0, 13), xla_cpu_prefer_vector_width=512)
# For code that already runs on every core, where XLA's own threads would only contend.
ONE_THREAD = _before((0, 13), xla_disable_hlo_passes="cpu-parallel-task-assigner")
# For work that is not elementwise: the older code generator takes half the time.
QUICKLY = _before((0, 11), xla_cpu_use_fusion_emitters=False)


def compiled(
    function: Callable[..., Any],
    options: dict[str, Any] | None = None,
    static: int | None = None,
    kept: int = 32,
) -> Any:
    """`jax.jit` that keeps only its `kept` latest executables.

    Each holds up to hundreds of memory mappings, of which a process gets 65,000. JAX frees one
    with the function that it was traced from, so each kind of call gets a function of its own.
    With `options`, the result cannot be called under a trace.
    """

    @lru_cache(kept)
    def for_kind(*kind: object) -> Any:
        fresh = partial(function)
        fresh.__name__ = function.__name__  # type: ignore[attr-defined]
        return jax.jit(fresh, static_argnums=static, compiler_options=options or None)

    def call(*args: Any) -> Any:
        fixed = None if static is None else args[static]
        leaves, structure = jax.tree.flatten([a for a in args if a is not fixed])
        shapes = [(getattr(leaf, "shape", ()), getattr(leaf, "dtype", None)) for leaf in leaves]
        return for_kind(fixed, structure, *shapes)(*args)

    call.trace = for_kind().trace  # type: ignore[attr-defined]
    return call
