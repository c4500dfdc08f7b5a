"""The native services, written in the subset of Python that `language` describes."""

import importlib

SERVICES = {
    "allocator": ("allocate", "release", "trim", "keep_at_most", "kept_bytes"),
    "pool": ("parallel", "set_threads", "while_waiting", "forget_workers"),
    "selection": ("select",),
    "calls": (
        "run",
        "interrupted",
        "poll_signals",
        "host_call",
        "call_with_words",
        "clock",
        "set_main_thread",
        "take_gil",
        "hold_lock",
        "release_locks",
    ),
    "numpy_draws": (
        *("shuffle", "distinct_integers", "legacy_normal", "legacy_lognormal", "legacy_exponential"),
        *("legacy_gamma", "legacy_chisquare", "legacy_beta", "legacy_standard_t"),
    ),
    "python_draws": (
        *("python_random", "python_bits", "python_below", "python_exponential", "python_normal"),
        *("python_gauss", "python_gamma", "python_beta"),
    ),
    "heap": (
        *("new", "release_heap", "new_list", "push", "splice", "replace", "slice", "has_nan", "sift_down"),
        *("sift_up", "sort_by", "find", "enter", "compact", "compare_text", "find_text", "concatenate"),
        *("stepped_text", "join", "has_stack"),
    ),
    "objects": ("object_maker",),
    "dispatcher": (
        "dispatch",
        "direct_call",
        "vectorcall",
        "data_allocate",
        "data_allocate_zeroed",
        "data_resize",
        "data_release",
    ),
}
"""Each is compiled by itself, and defines these functions, with the prefix `varjit_`."""
_COMPANIONS = {"dispatcher": ["ndarrays"], "heap": ["lists", "tables", "texts"]}
"""The further modules of a service."""
INNER_LOOPS = ("heap", "numpy_draws", "python_draws")
"""The services that a program spends its time in, and that are worth optimising."""


def service_text(service: str, triple: str) -> str:
    return _translate([service, *_COMPANIONS.get(service, [])], triple)


def standalone_services(triple: str) -> str:
    """LLVM text for the pool, the allocator and selection, which need only the C library and its threads.

    The allocator keeps nothing until `varjit_keep_at_most` is called. Workers outlive calls, so a shared
    library that holds them must be linked with `-z nodelete`.
    """
    return _translate(["allocator", "pool", "selection"], triple)


def _translate(modules: list[str], triple: str) -> str:
    from varjit.runtime.native.translator import translate

    return translate([importlib.import_module(f"{__name__}.{name}") for name in modules], triple)
