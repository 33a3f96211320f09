#!python
"""The `oarlock` command that pip installs. It executes the C program inside the package."""

import importlib.util
import os
import signal
import sys

# Find the package without importing it, which would spend time on importing NumPy.
package = importlib.util.find_spec("oarlock")
if package is None or package.origin is None:
    sys.exit("oarlock: its Python package is missing; install it again")
# Python ignores these signals, and the C program would inherit that.
for ignored_by_python in signal.SIGPIPE, signal.SIGXFSZ:
    signal.signal(ignored_by_python, signal.SIG_DFL)
os.execv(os.path.join(os.path.dirname(package.origin), "oarlock-command"), sys.argv)
