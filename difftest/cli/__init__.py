"""The command line, with one module for each command.

A module parses the command's options, calls commands/ or api.py for the work, and prints what reports/ makes of the
result. Each imports those only when it runs, so that --help is quick.
"""
