"""Arrays that grow, and the ways of keeping them on a GPU.

Every strategy gets the same new bytes from the same mapped host buffer, through the same kernel.
They differ in how they make room. Calls and GPU work are timed; working out addresses on the host
is not, since that would measure NumPy.
"""
