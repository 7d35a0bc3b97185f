# The fixed parts of the kernels. prelude.cu becomes kPreludeText, and so on.

genrule(
    name = "embed",
    srcs = glob(["*.cu"]),
    outs = ["texts.h"],
    cmd = """{
  echo '#pragma once'
  for file in $(SRCS); do
    name=$$(basename $$file .cu)
    printf 'inline constexpr char k%sText[] = R"cu(' "$${name^}"
    cat $$file
    echo ')cu";'
  done
} >$@""",
)

cc_library(
    name = "kernels",
    hdrs = ["texts.h"],
    visibility = ["//backends/cuda:__subpackages__"],
)
