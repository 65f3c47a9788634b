"""Drop-in blocks. They import only PyTorch."""

from foveal.nn.designs import DESIGNS, Branch, Design
from foveal.nn.rfb import RFB, SelectiveRFB
from foveal.nn.selection import record_selection
from foveal.nn.sk import SKConv

__all__ = ["DESIGNS", "RFB", "Branch", "Design", "SKConv", "SelectiveRFB", "record_selection"]
