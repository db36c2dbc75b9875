"""This module names the reasons of failures and conditions. Those of warnings are in `warning_reasons.py`.

Users match on these names, so none may change. A status stores the plain string, so that a status from a newer version
still loads when it has a new reason.
"""

from enum import StrEnum


class FailureReason(StrEnum):
    """Each member says why a run failed. A disruption may instead carry the cluster's own reason, such as Evicted."""

    # The engine: failures/causes.py, refusals.py and engine_log.py
    BAD_ARGUMENT = "BadArgument"
    BAD_QUANTIZATION = "BadQuantization"
    COMMAND_NOT_FOUND = "CommandNotFound"
    PERMISSION_DENIED = "PermissionDenied"
    DRIVER_MISMATCH = "DriverMismatch"
    UNSUPPORTED_DTYPE = "UnsupportedDtype"
    UNSUPPORTED_GPU = "UnsupportedGpu"
    GPU_IN_USE = "GpuInUse"
    KV_CACHE_TOO_SMALL = "KvCacheTooSmall"
    NO_ROOM_FOR_KV_CACHE = "NoRoomForKvCache"
    OUT_OF_MEMORY = "OutOfMemory"
    HOST_OUT_OF_MEMORY = "HostOutOfMemory"
    CONTEXT_ABOVE_MODEL_LIMIT = "ContextAboveModelLimit"
    BAD_TENSOR_PARALLEL_SIZE = "BadTensorParallelSize"
    TOO_FEW_GPUS = "TooFewGpus"
    GATED_MODEL = "GatedModel"
    REVISION_NOT_FOUND = "RevisionNotFound"
    HUB_UNREACHABLE = "HubUnreachable"
    DISK_FULL = "DiskFull"
    REMOTE_CODE_NEEDED = "RemoteCodeNeeded"
    UNSUPPORTED_MODEL = "UnsupportedModel"
    MODEL_NOT_FOUND = "ModelNotFound"
    BAD_MODEL_FILE = "BadModelFile"
    DOWNLOAD_FAILED = "DownloadFailed"
    SHARED_MEMORY_TOO_SMALL = "SharedMemoryTooSmall"
    NCCL_ERROR = "NcclError"
    VERSION_MISMATCH = "VersionMismatch"
    ENGINE_HUNG = "EngineHung"
    PROMPT_TOO_LONG = "PromptTooLong"
    OVERLOADED = "Overloaded"
    NO_SUCCESSFUL_REQUEST = "NoSuccessfulRequest"
    STARTUP_TIMEOUT = "StartupTimeout"
    ENGINE_CRASHED = "EngineCrashed"

    # A pod: the operator's pod_failures.py and retry_or_fail.py
    OOM_KILLED = "OOMKilled"
    IMAGE_PULL_FAILED = "ImagePullFailed"
    INVALID_IMAGE_NAME = "InvalidImageName"
    ERR_IMAGE_NEVER_PULL = "ErrImageNeverPull"
    SECRET_MISSING = "SecretMissing"
    CONFIG_MAP_MISSING = "ConfigMapMissing"
    CLAIM_MISSING = "ClaimMissing"
    QUOTA_EXCEEDED = "QuotaExceeded"
    POD_SECURITY_VIOLATION = "PodSecurityViolation"
    POD_REFUSED = "PodRefused"
    PENDING_TIMEOUT = "PendingTimeout"
    POD_LOST = "PodLost"
    LOADGEN_SILENT = "LoadgenSilent"
    SERVER_CHANGED = "ServerChanged"
    ACCESS_DENIED = "AccessDenied"
    DRA_UNAVAILABLE = "DraUnavailable"

    # The run
    TIMEOUT = "Timeout"
    BUDGET_SPENT = "BudgetSpent"
    INVALID_SPEC = "InvalidSpec"
    UNREACHABLE = "Unreachable"
    BAD_CREDENTIALS = "BadCredentials"
    TOKENIZER_UNAVAILABLE = "TokenizerUnavailable"
    TOKENIZER_UNUSABLE = "TokenizerUnusable"
    DATA_UNAVAILABLE = "DataUnavailable"
    BAD_DATA = "BadData"
    ARTIFACTS_UNWRITABLE = "ArtifactsUnwritable"
    CELL_REFUSED = "CellRefused"
    LOADGEN_FAILED = "LoadgenFailed"
    STORE_REFUSED = "StoreRefused"
    STORE_UNREADABLE = "StoreUnreadable"
    MEASUREMENTS_LOST = "MeasurementsLost"
    STATUS_UNREADABLE = "StatusUnreadable"
    STATUS_REFUSED = "StatusRefused"
    INTERRUPTED = "Interrupted"


class ProgressReason(StrEnum):
    """Each member says what an unfinished run is doing. A waiting pod may instead give the kubelet's own reason."""

    ACCEPTED = "Accepted"
    AWAITING_TURN = "AwaitingTurn"
    CREATING_LOADGEN = "CreatingLoadgen"
    PREPARING_LOADGEN = "PreparingLoadgen"
    CREATING_ENGINE = "CreatingEngine"
    CREATING_ROUTER = "CreatingRouter"
    AWAITING_ROLLOUT = "AwaitingRollout"
    GROUP_INCOMPLETE = "GroupIncomplete"
    QUEUED = "Queued"
    UNSCHEDULABLE = "Unschedulable"
    FAILED_MOUNT = "FailedMount"
    REFUSED = "Refused"
    LOADING_MODEL = "LoadingModel"
    CONNECTING = "Connecting"
    MEASURING = "Measuring"
    GROWING_LOADGEN = "GrowingLoadgen"
    LOADGEN_GREW = "LoadgenGrew"
    LOADGEN_CANNOT_GROW = "LoadgenCannotGrow"
    DISRUPTED = "Disrupted"
    SUSPENDED = "Suspended"
    WRITING_ARTIFACTS = "WritingArtifacts"
    AWAITING_BASELINE = "AwaitingBaseline"
    IN_PROGRESS = "InProgress"


class VerdictReason(StrEnum):
    """Each member says why a condition of a finished run has its status."""

    # Ready
    SUCCEEDED = "Succeeded"
    ARTIFACTS_FAILED = "ArtifactsFailed"

    # Valid, when no warning gives its own reason
    NOTHING_VOIDED = "NothingVoided"

    # SLOMet
    MET = "Met"
    MISSED = "Missed"

    # NoRegression
    FIRST_RUN = "FirstRun"
    WITHIN_TOLERANCE = "WithinTolerance"
    REGRESSED = "Regressed"
    INCONCLUSIVE = "Inconclusive"
    NOT_VALID = "NotValid"
    BASELINE_MISSING = "BaselineMissing"
    NO_MATCHING_POINT = "NoMatchingPoint"

    # AllReady
    ALL_READY = "AllReady"
    CELLS_NOT_READY = "CellsNotReady"
