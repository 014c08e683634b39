"""ggml, whose kernels run on the GPU: its libraries, its functions and its weight formats."""
