"""Checks that patch Addons. tests/test_patch.py runs them in a process of their own."""
