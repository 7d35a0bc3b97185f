{ global: gt_*; local: *; };
