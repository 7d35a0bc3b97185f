"""Compiles Protobuf schemas."""

def cc_proto(name, srcs, **kwargs):
    """Declares the library `name`, with NAME.pb.h for each NAME.proto in `srcs`.

    Args:
      name: the library's name.
      srcs: schemas of this package.
      **kwargs: passed on to cc_library.
    """
    sources = [src.removesuffix(".proto") + ".pb.cc" for src in srcs]
    headers = [src.removesuffix(".proto") + ".pb.h" for src in srcs]
    native.genrule(
        name = name + "_sources",
        srcs = srcs,
        outs = sources + headers,
        cmd = "$(location @libs//:bin/protoc) --proto_path=. --cpp_out=$(GENDIR) $(SRCS)",
        tools = ["@libs//:bin/protoc"],
    )
    native.cc_library(
        name = name,
        srcs = sources,
        hdrs = headers,
        # Sanitizers would give messages a layout that the prebuilt library does not have.
        copts = ["-fno-sanitize=all", "-w"],
        deps = ["@libs//:protobuf"],
        **kwargs
    )
