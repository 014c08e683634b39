"""The operations of a GPU step: in plain torch, and in Triton where it is present."""
