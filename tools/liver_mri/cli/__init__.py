"""The command line. It parses and prints, and imports a command's code only when that command runs."""
