# The core: the IR, the plugin loader, the pass manager, the memory planner and the executor. It sees
# only the SDK, and only the library above it sees the core.

package_group(
    name = "users",
    packages = [
        "//api/...",
        "//core/...",
    ],
)
