exports_files(["cuda-sim"])
