"""The exceptions that the SDK raises. There is a class for each of the API's error codes."""


class OutkeyError(Exception):
    """A failure with a stable `code`, a `message` that names the cause, and a `fix` that names the likely remedy."""

    code: str

    def __init__(self, message: str, fix: str) -> None:
        super().__init__(message, fix)
        self.message = message
        self.fix = fix

    def __str__(self) -> str:
        return f"{self.message} {self.fix}"


class InvalidInputError(OutkeyError):
    """An argument is not valid."""

    code = "invalid_input"


class InvalidConfigError(OutkeyError):
    """The client's or the daemon's configuration is not valid."""

    code = "invalid_config"


class InvalidPolicyError(OutkeyError):
    """A policy, a narrowing or a rule does not load."""

    code = "invalid_policy"


class MissingSecretError(OutkeyError):
    """The policy needs a secret that is not set."""

    code = "missing_secret"


class UnauthenticatedError(OutkeyError):
    """The token is missing, expired or revoked."""

    code = "unauthenticated"


class PermissionDeniedError(OutkeyError):
    """The caller may not do this."""

    code = "permission_denied"


class ConsentDeniedError(OutkeyError):
    """The user declined to connect their account."""

    code = "consent_denied"


class ConsentLapsedError(OutkeyError):
    """The user must connect their account again."""

    code = "consent_lapsed"


class ConsentFailedError(OutkeyError):
    """The provider did not complete a consent."""

    code = "consent_failed"


class NotFoundError(OutkeyError):
    """The object does not exist, or the caller may not see it."""

    code = "not_found"


class ConflictError(OutkeyError):
    """The object's state does not allow this."""

    code = "conflict"


class SnapshotUnusableError(OutkeyError):
    """The sandbox's snapshot cannot be restored."""

    code = "snapshot_unusable"


class MemoryUnusableError(OutkeyError):
    """The saved memory cannot be restored. The disk can, with `from_disk`."""

    code = "memory_unusable"


class TooLargeError(OutkeyError):
    """An input or a result exceeds a limit."""

    code = "too_large"


class OverQuotaError(OutkeyError):
    """The tenant has reached a quota."""

    code = "over_quota"


class InternalError(OutkeyError):
    """The daemon met a fault of its own."""

    code = "internal"


class CorruptDataError(OutkeyError):
    """Stored data is damaged."""

    code = "corrupt_data"


class HostFailureError(OutkeyError):
    """Something failed on the daemon's host."""

    code = "host_failure"


class GuestFailureError(OutkeyError):
    """The guest failed, or did not answer as it should."""

    code = "guest_failure"


class MintFailedError(OutkeyError):
    """A provider did not issue a token."""

    code = "mint_failed"


class NotSetUpError(OutkeyError):
    """The host needs `outkey setup`."""

    code = "not_set_up"


class UnavailableError(OutkeyError):
    """The daemon, or something that it needs, cannot be reached."""

    code = "unavailable"


class AtCapacityError(OutkeyError):
    """The host has no room for this now."""

    code = "at_capacity"


class KmsUnavailableError(OutkeyError):
    """The key management service cannot be reached."""

    code = "kms_unavailable"


class AuditUnavailableError(OutkeyError):
    """The audit log cannot be written."""

    code = "audit_unavailable"


class ConnectionLostError(UnavailableError):
    """The connection broke, so the daemon may or may not have acted on the call."""


class DaemonAbsentError(ConnectionLostError):
    """Nothing listens, so the call was never sent."""


class TimedOutError(OutkeyError):
    """A `timeout` that the caller set has passed."""

    code = "timed_out"


class CliError(OutkeyError):
    """The `outkey` command, which starts the daemon and handles repositories, is missing or has failed."""

    code = "cli_failed"


_BY_CODE = {kind.code: kind for kind in OutkeyError.__subclasses__()}


def error_for(code: str, message: str, fix: str) -> OutkeyError:
    """Builds the exception for a code. One that only a newer daemon knows gives a plain `OutkeyError`."""
    error = _BY_CODE.get(code, OutkeyError)(message, fix)
    error.code = code
    return error
