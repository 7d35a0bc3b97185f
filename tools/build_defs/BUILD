exports_files([
    "install.sh",
    "launch.sh",
    "plugin_exports.lds",
])
