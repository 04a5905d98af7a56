"""Turns commands' results into text for people, JSON and pages.

A module that is named after a command holds what that command prints. A `*_parts` function yields the lines and tables
for the terminal, and an `*_object` function returns what --json prints.
"""
