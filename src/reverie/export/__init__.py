"""Agents as ONNX graphs."""
