"""C and ONNX, traced from the control law. `steadyhand.export` is `folder.export`."""
