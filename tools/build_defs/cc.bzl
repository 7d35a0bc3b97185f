"""Bazel's C++ rules, with common_headers.h precompiled.

Code that has to build from the SDK alone, or under `#pragma GCC target`, uses the native rules.
"""

_PLAIN = Label("//tools/build_defs:plain_headers")
_PRECOMPILED = Label("//tools/build_defs:common_headers")
_INCLUDE = [
    "-include",
    "$(BINDIR)/tools/build_defs/precompiled/common_headers.h",
    # GCC 12 raises this falsely in library code that comes from a precompiled header.
    "-Wno-array-bounds",
]

def _unless_plain(values):
    return select({_PLAIN: [], "//conditions:default": values})

def _declare(rule, deps_key, arguments):
    if arguments.get("srcs"):
        arguments["copts"] = arguments.get("copts", []) + _unless_plain(_INCLUDE)
        arguments[deps_key] = arguments.get(deps_key, []) + _unless_plain([_PRECOMPILED])
    rule(**arguments)

def cc_library(**kwargs):
    _declare(native.cc_library, "implementation_deps", kwargs)

def cc_binary(**kwargs):
    _declare(native.cc_binary, "deps", kwargs)

def cc_test(**kwargs):
    _declare(native.cc_test, "deps", kwargs)
