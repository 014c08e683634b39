"""Files that ship with the app. Read them through tokenglass.assets."""
