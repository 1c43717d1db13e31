from raddle._native import Error


class UnsupportedError(Error):
    """Raddle cannot compile something, and may not leave it to PyTorch."""


class FallbackWarning(UserWarning):
    """Something that Raddle cannot compile runs in PyTorch."""


class Declined(Exception):
    """Why one op cannot be lowered, as a clause that follows "because"."""
