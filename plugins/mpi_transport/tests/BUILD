load("//tools/build_defs:cc.bzl", "cc_test")

# It has a folder of its own, since users build the transport from all sources of the one above.
cc_test(
    name = "diagnosis_test",
    size = "small",
    srcs = ["diagnosis_test.cc"],
    deps = [
        "//plugins/mpi_transport:diagnosis",
        "@libs//:gtest_main",
    ],
)
