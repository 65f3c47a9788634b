"""From a network to what runs quickly: folding, fusing, Winograd, ONNX conversion and CUDA graphs."""
