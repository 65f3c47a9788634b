"""Write the portable graphs that ship with foveal. Run it after changing one of their architectures."""

from foveal.compile.to_onnx import to_portable_graph
from foveal.weights.networks import random_network
from foveal.weights.portable import SHIPPED_GRAPHS
from foveal.weights.tags import SHIPPED_FOLDER

for name in SHIPPED_GRAPHS:
    graph = to_portable_graph(*random_network(name), any_size=True)
    (SHIPPED_FOLDER / f"{name}.graph.json").write_text(graph.encode() + "\n")
