"""The pages and dialogs for models, servers and projects."""
