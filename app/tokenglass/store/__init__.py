"""What is kept on disk: chats and preferences."""
