"""From a PyTorch model, an ONNX file or a VNN-LIB file to what the bounds work on."""
