"""What a file from a real cluster shows, in plain words. One module for each kind of file."""
