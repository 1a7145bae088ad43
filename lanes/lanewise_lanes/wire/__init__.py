"""What crosses a socket: the codec, spaces and message types."""
