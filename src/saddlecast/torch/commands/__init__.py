"""The work of the network commands, one module for each. It serves the command line, and is no part of the manual."""

from saddlecast.torch._reports.page import NetworkReport

__all__ = ["NetworkReport"]
