"""The harness."""

from allocbench import moved

moved.install()
