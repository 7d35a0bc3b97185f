workspace(name = "geartrain")

load("//third_party:python.bzl", "python_repositories")
load("//third_party:repositories.bzl", "geartrain_repositories")

geartrain_repositories()

python_repositories()
