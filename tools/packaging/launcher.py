"""The wheel's `geartrain` command, which becomes the native program inside the package."""

import importlib.machinery
import os
import signal
import sys

# Importing the package would load NumPy. The first entry of the path is this script's folder.
package = importlib.machinery.PathFinder.find_spec("geartrain", sys.path[1:])
if package is None or package.origin is None:
    sys.exit(f"geartrain: {sys.executable} does not have the package")
# Python ignores these, which the program would inherit.
for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
    signal.signal(ignored, signal.SIG_DFL)
os.execv(os.path.join(os.path.dirname(package.origin), "bin", "geartrain"), sys.argv)
