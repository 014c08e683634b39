"""The GPU runner: the forward pass as a ggml graph, on Vulkan or Metal."""
