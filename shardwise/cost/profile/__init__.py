"""What one micro-batch costs in each layer, on no device in particular."""
