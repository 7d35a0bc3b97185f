exports_files(["zoo.py"])
