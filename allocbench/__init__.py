"""The harness."""

import logging

from allocbench import moved

logging.getLogger(__name__).addHandler(logging.NullHandler())
moved.install()
