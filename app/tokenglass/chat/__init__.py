"""What a user does with chats, without any widgets."""
