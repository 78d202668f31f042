"""`python -m jev` is the `jev` command, for when the scripts folder is not on PATH."""

import os
import sys

from jev import find_binary

binary = str(find_binary())
os.execv(binary, [binary, *sys.argv[1:]])
