exports_files(["plugin_exports.lds"])
