"""`difftest file`: submits findings to an issue tracker."""
