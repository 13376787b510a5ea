"""What a trace says about memory. Nothing here needs CUDA."""
