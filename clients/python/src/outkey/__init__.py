"""Runs an AI agent's code in a microVM that holds no credentials.

    with Outkey() as outkey, outkey.create(policy="agent") as sandbox:
        print(sandbox.exec("curl -s https://api.example.com/v1/me").stdout)

`AsyncOutkey` has the same calls for asyncio, and `outkey.models` has the type of every result.
"""

from ._async.client import AsyncOutkey
from ._async.process import AsyncProcess
from ._async.sandbox import AsyncSandbox
from ._sync.client import Outkey
from ._sync.process import Process
from ._sync.sandbox import Sandbox
from .errors import (
    AtCapacityError,
    AuditUnavailableError,
    CliError,
    ConflictError,
    ConnectionLostError,
    ConsentDeniedError,
    ConsentFailedError,
    ConsentLapsedError,
    CorruptDataError,
    DaemonAbsentError,
    GuestFailureError,
    HostFailureError,
    InternalError,
    InvalidConfigError,
    InvalidInputError,
    InvalidPolicyError,
    KmsUnavailableError,
    MemoryUnusableError,
    MintFailedError,
    MissingSecretError,
    NotFoundError,
    NotSetUpError,
    OutkeyError,
    OverQuotaError,
    PermissionDeniedError,
    SnapshotUnusableError,
    TimedOutError,
    TooLargeError,
    UnauthenticatedError,
    UnavailableError,
)
from .models import BuildStep, ExecResult, Execution, Output, PolicyText, SandboxInfo

__all__ = [
    "AsyncOutkey",
    "AsyncProcess",
    "AsyncSandbox",
    "AtCapacityError",
    "AuditUnavailableError",
    "BuildStep",
    "CliError",
    "ConflictError",
    "ConnectionLostError",
    "ConsentDeniedError",
    "ConsentFailedError",
    "ConsentLapsedError",
    "CorruptDataError",
    "DaemonAbsentError",
    "ExecResult",
    "Execution",
    "GuestFailureError",
    "HostFailureError",
    "InternalError",
    "InvalidConfigError",
    "InvalidInputError",
    "InvalidPolicyError",
    "KmsUnavailableError",
    "MemoryUnusableError",
    "MintFailedError",
    "MissingSecretError",
    "NotFoundError",
    "NotSetUpError",
    "Outkey",
    "OutkeyError",
    "Output",
    "OverQuotaError",
    "PermissionDeniedError",
    "PolicyText",
    "Process",
    "Sandbox",
    "SandboxInfo",
    "SnapshotUnusableError",
    "TimedOutError",
    "TooLargeError",
    "UnauthenticatedError",
    "UnavailableError",
]
