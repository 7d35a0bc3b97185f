{ global: gt_plugin_entry; local: *; };
