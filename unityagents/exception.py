"""The exceptions that course code catches."""


class UnityException(Exception):
    """Base of the three below."""

    def _render_traceback_(self) -> list[str]:
        """What a notebook shows in place of a traceback through this package."""
        return [f"{type(self).__name__}: {self}"]


class UnityEnvironmentException(UnityException):
    """The game cannot be started, has stopped, or was configured wrongly."""


class UnityActionException(UnityException):
    """An action has the wrong size or kind, or comes when none can be taken."""


class UnityTimeOutException(UnityException):
    """The player did not answer in time, or its port is taken."""

    def __init__(self, message: str, log_file_path: str | None = None) -> None:
        super().__init__(message)
        self.log_file_path = log_file_path
