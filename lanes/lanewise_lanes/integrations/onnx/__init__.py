"""Networks exported as ONNX."""
