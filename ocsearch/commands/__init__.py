"""The command line: parsing and printing. Nothing heavy is imported until a command runs."""
