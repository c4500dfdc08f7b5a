"""The native services, written in the subset of Python that `language` describes."""


def standalone_services(triple: str) -> str:
    """LLVM text for the pool and a plain allocator, which need only the C library and its threads.

    Workers outlive calls, so a shared library that holds them must be linked with `-z nodelete`.
    """
    from varjit.runtime.native import plain_allocator, pool
    from varjit.runtime.native.translator import translate

    return translate([plain_allocator, pool], triple)
