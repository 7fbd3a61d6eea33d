"""The errors that raytrain raises on purpose."""


class RaytrainError(Exception):
    """A problem that the user can mend. The command line prints it as one message and exits with status 2."""


class DivergedError(RaytrainError):
    """Training produced a loss or a prediction that is not a finite number."""
