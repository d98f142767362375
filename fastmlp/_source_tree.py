"""Find `fastmlp.kernels` in a copy of the source that lacks the link to `kernels/`.

Git on Windows writes the link as a text file, and the sdist leaves it out. An install has a real folder.
"""

import os

from . import __path__ as search_path

_PACKAGE = os.path.dirname(__file__)
_ROOT = os.path.dirname(_PACKAGE)

if not os.path.isdir(f"{_PACKAGE}/kernels") and os.path.isfile(f"{_ROOT}/kernels/layout.py"):
    search_path.append(_ROOT)
