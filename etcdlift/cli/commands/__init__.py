"""Each module here has `register(commands)`. They import the engine inside handlers, to keep --help quick."""
