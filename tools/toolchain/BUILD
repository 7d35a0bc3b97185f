exports_files(glob(["*.txt"]) + ["environment"])
