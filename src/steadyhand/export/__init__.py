"""C and ONNX, generated from the control law."""
