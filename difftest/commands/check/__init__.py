"""`difftest check`: judges a user's model on each target.

command.py chooses the targets. For each of them, target_check.py runs the user's own file, and has node_check.py judge
the model node by node and edge by edge. The other ways to check are captured.py (tensors from a device), compiled.py (a
file that Vela wrote) and special_cases.py (invalid models and intermittent findings).
"""
