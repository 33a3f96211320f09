exports_files(glob(["*.pbtxt"]))
