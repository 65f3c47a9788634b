"""`python -m foveal`, and `torchrun -m foveal`."""

from foveal.cli import main

main()
