"""The kinds of block that layers are made of. Each file has one kind's weights, state and pass."""
