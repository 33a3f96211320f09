#!python
"""The `oarlock` command of a Python installation: hands over to the C program in the package."""

import importlib.util
import os
import signal
import sys

# Found without importing it, which would wait for NumPy.
package = importlib.util.find_spec("oarlock")
if package is None or package.origin is None:
    sys.exit("oarlock: its Python package is missing; install it again")
for ignored_by_python in signal.SIGPIPE, signal.SIGXFSZ:
    signal.signal(ignored_by_python, signal.SIG_DFL)
os.execv(os.path.join(os.path.dirname(package.origin), "oarlock-command"), sys.argv)
