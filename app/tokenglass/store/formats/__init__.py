"""Reads the chats of other apps, and reads and writes our own."""
