workspace(name = "geartrain")

load("//third_party:repositories.bzl", "geartrain_repositories")

geartrain_repositories()
